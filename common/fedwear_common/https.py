"""Calls to the small HTTPS services of a server and a helper."""

import ssl

import httpx

from fedwear_common.stored import cause

_TIMEOUT = 60


class Declined(Exception):
    """The service was reached, and refused. The text is its reason."""


def trusting(authority: str | None) -> ssl.SSLContext:
    """Returns a TLS context that trusts one authority's PEM, or else the system's authorities."""
    return ssl.create_default_context(cadata=authority)


def call(
    address: str,
    trust: ssl.SSLContext | None,
    path: str,
    body: bytes = b"",
    *,
    largest: int = 1 << 16,
    token: str = "",
) -> bytes:
    """Posts `body` and returns the answer, which may have up to `largest` bytes.

    A `trust` of None checks no certificate, and is only for an answer that is pinned by its hash.

    Raises:
        ConnectionError: The service cannot be reached, or is not ready.
        Declined: It refused.
    """
    headers = {"accept-encoding": "identity"} | ({"authorization": token} if token else {})
    url, answer = f"https://{address}{path}", bytearray()
    try:
        with httpx.stream(
            "POST", url, content=body, headers=headers, verify=trust or False, timeout=_TIMEOUT
        ) as response:
            for chunk in response.iter_raw():
                answer += chunk
                if len(answer) > largest:
                    raise ConnectionError("its answer is too large")
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise ConnectionError(cause(error) or type(error).__name__) from error
    if response.status_code == httpx.codes.FORBIDDEN:
        raise Declined(cause(Declined(answer.decode(errors="replace"))))
    if not response.is_success:
        raise ConnectionError(f"HTTP {response.status_code}")
    return bytes(answer)
