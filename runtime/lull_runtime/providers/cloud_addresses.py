"""Fills in the parts of a cloud's address, such as its region, from the settings and the environment."""

import os
import re
from urllib.parse import urlsplit, urlunsplit

from lull_runtime.config.settings import ProviderSettings
from lull_runtime.errors import SetupError
from lull_runtime.providers.presets import Cloud

_HOST_LABEL = r"[A-Za-z0-9][A-Za-z0-9-]*"
_PROJECT_ID = r"[A-Za-z0-9][A-Za-z0-9.:-]*"


def given_part(cloud: Cloud, configured: ProviderSettings, part: str) -> str | None:
    """One part of the address as the user gave it, or its default. It is not checked."""
    values = [getattr(configured, part), *(os.environ.get(variable) for variable in cloud.variables[part])]
    for value in values:
        if value and value.strip():
            return str(value.strip())
    return cloud.defaults.get(part)


def check_part(part: str, value: str) -> None:
    """Raise SetupError unless the value is a plain name. Anything more could move the request to another host."""
    if not re.fullmatch(_PROJECT_ID if part == "project" else _HOST_LABEL, value):
        raise SetupError(f"{value!r} cannot be a {part}; give its name alone, in letters, digits and hyphens")


def required_part(name: str, cloud: Cloud, configured: ProviderSettings, part: str) -> str:
    """One part of the address of the provider `name`. Raises SetupError if it is missing or malformed."""
    value = given_part(cloud, configured, part)
    if value is None:
        variable = cloud.variables[part][0]
        raise SetupError(f"{name} needs a {part}; set {variable} or providers.{name}.{part}, or use /login {name}")
    check_part(part, value)
    return value


def cloud_url(name: str, cloud: Cloud, pattern: str, configured: ProviderSettings) -> str:
    """The base URL: `pattern` with its parts filled in. A `base_url` that is a host alone keeps the pattern's path."""
    url = urlsplit(pattern)
    if configured.base_url:
        own = urlsplit(configured.base_url.strip())
        url = own._replace(path=own.path.rstrip("/") or url.path)
    elif cloud.hosts:
        location = required_part(name, cloud, configured, "location")
        url = url._replace(netloc=cloud.hosts.get(location, url.netloc))
    text = urlunsplit(url)
    for part in cloud.variables:
        placeholder = "{" + part + "}"
        if placeholder in text:
            text = text.replace(placeholder, required_part(name, cloud, configured, part))
    return text
