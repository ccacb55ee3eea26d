"""Recognises, by their names, the files that usually hold secrets."""

import os
import re
from functools import cache

# Where tools keep their logins. A folder covers all that is in it.
SECRETS_IN_HOME = (
    *(".ssh", ".aws", ".gnupg", ".azure", ".oci", ".password-store", ".local/share/keyrings", "Library/Keychains"),
    *(".netrc", ".npmrc", ".pypirc", ".pgpass", ".my.cnf", ".s3cfg", ".boto", ".vault-token", ".databrickscfg"),
    *(".git-credentials", ".config/git/credentials", ".config/gh/hosts.yml", ".config/hub", ".config/glab-cli"),
    *(".docker/config.json", ".config/containers/auth.json", ".kube/config", ".config/helm/registry"),
    *(".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials", ".m2/settings-security.xml"),
    *(".config/composer/auth.json", ".composer/auth.json", ".config/pypoetry/auth.toml", ".local/share/uv/credentials"),
    *(".config/gcloud", ".config/doctl", ".config/rclone/rclone.conf", ".config/sops", ".config/op", ".fly/config.yml"),
    *(".terraformrc", ".terraform.d/credentials.tfrc.json", ".pulumi/credentials.json", ".config/.wrangler/config"),
    *(".cache/huggingface/token", ".huggingface/token", ".kaggle/kaggle.json", ".config/github-copilot"),
    *(".claude/.credentials.json", ".codex/auth.json", ".pi/agent/auth.json", ".local/share/opencode/auth.json"),
)
_NO_SAMPLE = r"(?!(?:[^/]*\.)?(?:example|sample|template|dist)$)"
_FILE_NAMES = (
    rf"\.env(?:\.{_NO_SAMPLE}[^/]*)?",
    rf"\.dev\.vars(?:\.{_NO_SAMPLE}[^/]*)?",
    r"[^/]+\.env",
    r"\.envrc",
    r"id_(?:rsa|dsa|ecdsa|ed25519)",
    r"[^/]*\.(?:pem|key|p12|pfx|jks|keystore|kdbx|ppk)",
    r"[^/]*\.tfstate(?:\.[^/]*)?",
    r"\.?secrets\.(?:toml|json|ya?ml)",
    r"(?:application_default_credentials|client_secret[^/]*|service[-_]account(?:[-_]key)?)\.json",
)


def is_secret_path(path: str | os.PathLike[str]) -> bool:
    """Whether an absolute path's name says that it holds secrets, whatever its letter case. Links are not followed."""
    return _pattern().search(os.fspath(path)) is not None


@cache
def _pattern() -> re.Pattern[str]:
    files = "|".join(_FILE_NAMES)
    logins = "|".join(map(re.escape, SECRETS_IN_HOME))
    return re.compile(rf"/(?:{files})$|/(?:{logins})(?:/|$)|^/proc/.*/environ$", re.IGNORECASE)
