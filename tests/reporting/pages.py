"""Rendering and inspection of reports."""

import json
import os
import re
import shutil
import subprocess
from html import unescape

import pytest

import fieldpheno

_BROWSER_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)


def render_report(result):
    return fieldpheno.report(result).read_text(encoding="utf-8")


def extract_text(page):
    return " ".join(unescape(re.sub(r"<style>.*</style>|<[^>]*>", " ", page, flags=re.DOTALL)).split())


def evaluate_in_browser(page, function_body, directory):
    """Load `page` in Chromium, and return the JSON value that the JavaScript `function_body` returns."""
    browser = shutil.which("chromium") or pytest.skip("chromium is not on the PATH")
    script = f"<script>document.body.textContent = JSON.stringify((() => {{{function_body}}})())</script>"
    path = directory / "probe.html"
    path.write_text(page.replace("</body>", script + "</body>"), encoding="utf-8")
    root_flags = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [browser, *_BROWSER_FLAGS, *root_flags, f"--user-data-dir={directory}/profile", "--dump-dom"]
    process = subprocess.run(
        [*command, path.as_uri()], capture_output=True, encoding="utf-8", check=True, timeout=120
    )
    return json.loads(unescape(re.search(r"<body>(.*)</body>", process.stdout, re.DOTALL)[1]))
