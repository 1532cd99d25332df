"""nginx's configuration.

The SuperLink serves its control API, which asks for no credentials, on the same port as its fleet
API. So devices must reach only the few paths that are listed here.
"""

from fedwear_common.flower.internals import FLEET_CALLS, FLEET_PATH, LARGEST_MESSAGE
from fedwear_common.protocol.joining import JOIN_CALLS
from fedwear_server.deployment.folder import (
    AUTHORITY,
    CERTIFICATE,
    KEY,
    PUBLIC_CERTIFICATE,
    PUBLIC_KEY,
    Site,
)

NGINX_FILE = "nginx.conf"
_UPLOAD = "push-object"


def configuration(site: Site, service_port: int) -> str:
    """Returns nginx.conf, whose paths are relative so that no user's text enters it.

    `service_port` is where the enrolment service listens, on loopback.
    """
    interface = f"[{site.listen}]" if site.listen.version == 6 else str(site.listen)
    upstreams = {f"{FLEET_PATH}{call}": "https://superlink" for call in FLEET_CALLS}
    upstreams |= dict.fromkeys(JOIN_CALLS, f"http://127.0.0.1:{service_port}")
    locations = "".join(
        f"""
        location = {path} {{
            if ($request_method = OPTIONS) {{ return 204; }}
            limit_except POST OPTIONS {{ deny all; }}
            client_max_body_size {LARGEST_MESSAGE if path.endswith(_UPLOAD) else "16k"};
            proxy_pass {upstream}{path};
        }}"""
        for path, upstream in upstreams.items()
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
        ssl_certificate {PUBLIC_CERTIFICATE if site.publicly_trusted else CERTIFICATE};
        ssl_certificate_key {PUBLIC_KEY if site.publicly_trusted else KEY};

        proxy_http_version 1.1;
        proxy_set_header Connection "";
        proxy_ssl_verify on;
        proxy_ssl_name localhost;
        proxy_ssl_trusted_certificate {AUTHORITY};
        # Nothing that a device sends or gets is written to disk.
        proxy_request_buffering off;
        proxy_max_temp_file_size 0;

        # A page from any origin may call: a call carries its own signature, and no cookie.
        add_header Access-Control-Allow-Origin * always;
        add_header Access-Control-Allow-Headers * always;
        add_header Access-Control-Expose-Headers Date always;
        add_header Access-Control-Max-Age 86400 always;

        location / {{ return 404; }}{locations}
    }}
}}
"""
