"""From an address to one of Arrow's file systems, set up by the provider's usual environment."""

import os
import re
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path, PurePath
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from firetower.contract.errors import FiretowerError, InvalidInputError
from firetower.tables.locations.entries import Entry, local_entries
from firetower.tables.problems import quoted
from firetower.tables.redaction import without_secrets

_ADDRESS = re.compile(r"([a-z][a-z0-9+]+)://(.*)", re.IGNORECASE | re.DOTALL)
_SCHEMES = {"s3": "s3", "s3a": "s3", "gs": "gs", "gcs": "gs"}
_SCHEMES |= dict.fromkeys(("az", "abfs", "abfss"), "az")
_BUCKET = re.compile(r"([\w.-]+)")
_CONTAINER = re.compile(r"([\w-]+)(?:@(\w+)\.(?:dfs|blob)\.core\.windows\.net)?")
_QUERY = re.compile(r"\?[\w-]+=")
_SECRET_VARIABLE = re.compile(r"(AWS|AZURE|GOOGLE)_.*(KEY|SECRET|TOKEN|PASSWORD|STRING).*")
_URL = re.compile(r"https?://\S+")
_SHORTEST_SECRET = 4
_GCS_PATIENCE = timedelta(seconds=30)
_VARIABLES = {
    "s3": "AWS_PROFILE or AWS_ACCESS_KEY_ID, AWS_REGION and AWS_ENDPOINT_URL",
    "gs": "GOOGLE_APPLICATION_CREDENTIALS",
    "az": "AZURE_STORAGE_ACCOUNT_NAME and its key, or AZURE_STORAGE_CONNECTION_STRING",
}


class StorageError(FiretowerError):
    """A folder or bucket could not be read. It says nothing against the file, so try again."""


class Address(NamedTuple):
    scheme: str
    """`s3`, `gs`, `az`, or empty for a local path."""
    path: str
    """As the file system takes it: absolute, or beginning with the bucket."""
    account: str | None = None

    def __str__(self) -> str:
        return f"{self.scheme}://{self.path}" if self.scheme else self.path

    def __truediv__(self, name: str) -> "Address":
        return self._replace(path=f"{self.path.rstrip('/')}/{name}") if name else self


def is_address(text: str | os.PathLike[str]) -> bool:
    return _scheme_and_rest(text) is not None


def _scheme_and_rest(text: str | os.PathLike[str]) -> re.Match[str] | None:
    """A `Path`, such as the command line makes, has kept only one of an address's two slashes."""
    if isinstance(text, PurePath):
        text = text.as_posix().replace(":/", ":///" if text.parts[:1] == ("file:",) else "://", 1)
    return _ADDRESS.match(os.fspath(text))


def parse_address(text: str | os.PathLike[str]) -> Address:
    """A refusal does not repeat the address, which may hold a password."""
    if not (match := _scheme_and_rest(text)):
        return Address("", str(Path(text).expanduser().absolute()))
    given, rest = match[1].lower(), match[2]
    if given == "file":
        return parse_address(unquote(rest.removeprefix("localhost")))
    if not (scheme := _SCHEMES.get(given)):
        raise InvalidInputError(
            f"A table cannot be read from {given}://. Give a path, or an s3://, gs:// or az:// "
            "address."
        )
    host, _, key = rest.partition("/")
    bucket = (_CONTAINER if scheme == "az" else _BUCKET).fullmatch(host)
    if not bucket or _QUERY.search(key):
        raise InvalidInputError(
            f"Write the address as {scheme}://bucket/path, with no credentials or options. "
            f"Those come from the environment: {_VARIABLES[scheme]}."
        )
    account = bucket[2] if scheme == "az" else None
    return Address(scheme, f"{bucket[1]}/{key}".rstrip("/"), account)


def open_filesystem(address: Address) -> Any:
    from pyarrow import fs

    with storage_errors(address):
        if address.scheme == "s3":
            if endpoint := s3_endpoint():
                region = _variable("AWS_REGION", "AWS_DEFAULT_REGION") or "us-east-1"
                scheme, host = _endpoint(endpoint)
                return fs.S3FileSystem(endpoint_override=host, scheme=scheme, region=region)
            # This asks AWS for the bucket's region.
            return fs.FileSystem.from_uri(f"s3://{address.path.partition('/')[0]}")[0]
        if address.scheme == "gs":
            # Its own default is to retry for a quarter of an hour.
            patience: dict[str, Any] = {"retry_time_limit": _GCS_PATIENCE}
            if emulator := _variable("STORAGE_EMULATOR_HOST"):
                scheme, host = _endpoint(emulator, "http")
                patience |= {"anonymous": True, "scheme": scheme, "endpoint_override": host}
            return fs.GcsFileSystem(**patience)
        if address.scheme == "az":
            settings = azure_settings(address)
            if endpoint := settings.pop("endpoint", None):
                scheme, host = _endpoint(endpoint)
                # Arrow adds the account's name: before an authority that begins with a dot,
                # and after any other.
                host = host.removeprefix(settings["account_name"]).partition("/")[0]
                for kind in ("blob", "dfs"):
                    settings[f"{kind}_storage_scheme"] = scheme
                    settings[f"{kind}_storage_authority"] = host.replace(".blob.", f".{kind}.")
            return fs.AzureFileSystem(**settings)
        return fs.LocalFileSystem()


def folder_lister(filesystem: Any, root: Address) -> Callable[[str], Iterable[Entry]]:
    """Gives the files and folders that lie directly in a folder under `root`."""
    from pyarrow.fs import FileSelector

    if not root.scheme:
        return local_entries
    if root.scheme != "gs":
        return lambda path: map(
            Entry.of, filesystem.get_file_info(FileSelector(path, allow_not_found=True))
        )
    # On GCS, Arrow lists only those folders that have a marker object, and most have none.
    with storage_errors(root):
        everything = FileSelector(root.path, allow_not_found=True, recursive=True)
        found = filesystem.get_file_info(everything)
    folders: dict[str, set[Entry]] = defaultdict(set)
    for file in (info for info in found if info.is_file):
        path, entry = file.path, Entry.of(file)
        while len(path) > len(root.path):
            path = path.rpartition("/")[0]
            folders[path].add(entry)
            entry = Entry(path.rpartition("/")[2], is_folder=True)
    return lambda path: folders[path]


def s3_endpoint() -> str | None:
    return _variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")


def azure_settings(address: Address) -> dict[str, str]:
    """With no key and no token, Azure's default chain of credentials applies."""
    given = _connection_string()
    account = given.get("accountname") or _variable(
        "AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_ACCOUNT"
    )
    if address.account and account not in (None, address.account):
        return {"account_name": address.account}  # The environment's key is another account's.
    if not (account := account or address.account):
        raise InvalidInputError(f"An az:// address needs {_VARIABLES['az']}.")
    key = given.get("accountkey") or _variable("AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_KEY")
    token = given.get("sharedaccesssignature") or _variable("AZURE_STORAGE_SAS_TOKEN")
    suffix = given.get("endpointsuffix")
    settings = {
        "account_name": account,
        "account_key": key,
        "sas_token": f"?{token.lstrip('?')}" if token and not key else None,
        "endpoint": given.get("blobendpoint") or (suffix and f"https://{account}.blob.{suffix}"),
    }
    return {name: value for name, value in settings.items() if value}


def _connection_string() -> dict[str, str]:
    fields = os.environ.get("AZURE_STORAGE_CONNECTION_STRING", "").split(";")
    return {name.strip().lower(): value for name, _, value in (f.partition("=") for f in fields)}


def _variable(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)


def _endpoint(url: str, scheme: str = "https") -> tuple[str, str]:
    parts = urlsplit(url if "://" in url else f"{scheme}://{url}")
    return parts.scheme, parts.netloc.rpartition("@")[2] + parts.path.rstrip("/")


def redacted(text: str) -> str:
    """Stores quote the access key in some refusals, and a URL may carry a signature."""
    secrets = [value for name, value in os.environ.items() if _SECRET_VARIABLE.fullmatch(name)]
    secrets += [
        _connection_string().get(name, "") for name in ("accountkey", "sharedaccesssignature")
    ]
    text = without_secrets(text, (own for own in secrets if len(own) >= _SHORTEST_SECRET))
    return " ".join(_URL.sub("(URL)", text).split())[:400].rstrip(".")


@contextmanager
def storage_errors(address: Address, *errors: type[Exception]) -> Iterator[None]:
    """`errors` are those of a driver, beside Arrow's."""
    import pyarrow as pa

    failures: tuple[type[Exception], ...] = (OSError, ValueError, sqlite3.Error, pa.ArrowException)
    failures += errors
    try:
        yield
    except FiretowerError:
        raise
    except failures as error:
        advice = f" Check {_VARIABLES[address.scheme]}." if address.scheme else ""
        reason = redacted(getattr(error, "strerror", None) or str(error))
        raise StorageError(f"Cannot read {quoted(str(address), 300)}: {reason}.{advice}") from None
