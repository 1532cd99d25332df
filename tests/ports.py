import socket

_given = set()


def free_port():
    """Never returns a port twice, as the kernel may while nothing listens on it."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        if port not in _given:
            _given.add(port)
            return port
