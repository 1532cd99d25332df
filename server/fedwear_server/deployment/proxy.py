"""nginx's configuration. The SuperLink serves its control API, which asks for no credentials, on
the same port as its fleet API, so devices must reach only these few paths."""

from fedwear_common.flower.internals import FLEET_CALLS, FLEET_PATH, LARGEST_MESSAGE
from fedwear_server.deployment.folder import AUTHORITY, CERTIFICATE, KEY, Site

NGINX_FILE = "nginx.conf"
_UPLOAD = "push-object"


def configuration(site: Site) -> str:
    """Paths are relative to the server's folder, so that no user's text enters the file."""
    interface = f"[{site.listen}]" if site.listen.version == 6 else str(site.listen)
    locations = "".join(
        f"""
        location = {FLEET_PATH}{call} {{
            limit_except POST {{ deny all; }}
            client_max_body_size {LARGEST_MESSAGE if call == _UPLOAD else "16k"};
            proxy_pass https://superlink{FLEET_PATH}{call};
        }}"""
        for call in FLEET_CALLS
    )
    unused = " ".join(
        f"{kind}_temp_path nginx-temp;"
        for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    return f"""# `fedwear server up` writes this file at every start.
daemon off;
pid nginx.pid;
error_log stderr crit;
worker_rlimit_nofile 16384;
events {{ worker_connections 8192; }}
http {{
    access_log off;
    server_tokens off;
    {unused}

    # For each address. A device makes one call at a time, and many may share an address.
    limit_req_zone $binary_remote_addr zone=calls:4m rate=200r/s;
    limit_conn_zone $binary_remote_addr zone=open:4m;
    limit_req zone=calls burst=400 delay=200;
    limit_conn open 512;
    limit_req_status 429;
    limit_conn_status 429;
    client_header_timeout 15s;
    client_body_timeout 30s;
    send_timeout 30s;

    upstream superlink {{
        server 127.0.0.1:{site.superlink_port};
        keepalive 32;
        keepalive_timeout 3s;  # The SuperLink closes an idle connection after five.
    }}
    server {{
        listen {interface}:{site.port} ssl;
        ssl_protocols TLSv1.3;
        ssl_certificate {CERTIFICATE};
        ssl_certificate_key {KEY};

        proxy_http_version 1.1;
        proxy_set_header Connection "";
        proxy_ssl_verify on;
        proxy_ssl_name localhost;
        proxy_ssl_trusted_certificate {AUTHORITY};
        # Nothing that a device sends or gets is written to disk.
        proxy_request_buffering off;
        proxy_max_temp_file_size 0;

        location / {{ return 404; }}{locations}
    }}
}}
"""
