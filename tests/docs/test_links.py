import os
from urllib.parse import unquote, urlsplit

import pytest

from docs.manual import PAGES, ROOT, anchors, links


def resolves(page, link):
    address = urlsplit(link)
    if address.scheme:  # Tests reach no other host.
        return address.scheme == "https" and bool(address.hostname)
    target = (ROOT / page).parent / unquote(address.path) if address.path else ROOT / page
    if not (target.exists() and target.resolve().is_relative_to(ROOT.resolve())):
        return False
    return not address.fragment or address.fragment in anchors(os.path.relpath(target, ROOT))


@pytest.mark.parametrize("page", PAGES)
def test_every_link_resolves(page):
    assert [link for link in links(page) if not resolves(page, link)] == []


def test_a_stale_link_does_not():
    assert resolves("README.md", "docs/privacy.md#threat-model")
    assert not resolves("README.md", "docs/privacy.md#gone")
    assert not resolves("README.md", "docs/gone.md")


def test_the_readme_leads_to_every_page():
    linked = {urlsplit(link).path for link in links("README.md")}
    assert {page for page in PAGES if page.startswith("docs/")} <= linked
