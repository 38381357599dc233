"""Stand-ins for Google Cloud Storage and Azure Blob Storage: as much as their clients need."""

import re
from email.utils import formatdate
from xml.sax.saxutils import escape

from servers import FaultyServer


class _Bucket(FaultyServer):
    def listing(self, prefix, delimiter):
        """The names of the files under `prefix`, and of the folders if there is a delimiter."""
        paths = (path for path in sorted(self.folder.rglob("*")) if path.is_file())
        names = [path.relative_to(self.folder).as_posix() for path in paths]
        rests = [name[len(prefix) :] for name in names if name.startswith(prefix)]
        deep = {rest for rest in rests if delimiter and "/" in rest}
        folders = sorted({prefix + rest.partition("/")[0] + "/" for rest in deep})
        return [prefix + rest for rest in rests if rest not in deep], folders


class Gcs(_Bucket):
    """Serves `folder` as every bucket, by the JSON API."""

    def answer(self, handler, fault):
        route = r"(/download)?/storage/v1/b/([^/]+)(/o)?/?(.*)"
        download, bucket, objects, name = re.fullmatch(route, handler.record.path).groups()
        if not objects:
            handler.reply(200, {"kind": "storage#bucket", "name": bucket})
        elif not name:
            files, folders = self.listing(
                *(handler.query.get(k, "") for k in ("prefix", "delimiter"))
            )
            items = [self._object(file) for file in files]
            handler.reply(200, {"kind": "storage#objects", "items": items, "prefixes": folders})
        elif not (self.folder / name).is_file():
            handler.reply(404, {"error": {"code": 404, "message": "No such object"}})
        elif download:
            handler.send_file(self.folder / name, fault)
        else:
            handler.reply(200, self._object(name))

    def _object(self, name):
        status = (self.folder / name).stat()
        version = dict.fromkeys(("etag", "generation"), str(status.st_mtime_ns))
        return {"kind": "storage#object", "name": name, "size": str(status.st_size)} | version


class Azure(_Bucket):
    """Serves `folder` as every container of the account "account"."""

    @property
    def options(self):
        login = "DefaultEndpointsProtocol=http;AccountName=account;AccountKey=dGVzdGtleQ=="
        return {"connection_string": f"{login};BlobEndpoint={self.url}/account;"}

    def answer(self, handler, fault):
        _, _, container, *name = handler.record.path.split("/", 3)
        path = self.folder.joinpath(*name)
        if handler.query.get("comp") == "list":
            self._list(handler, container)
        elif not name:
            handler.reply(200, b"", {"ETag": '"1"', "Last-Modified": formatdate(usegmt=True)})
        elif path.is_file():
            modified = formatdate(path.stat().st_mtime, usegmt=True)
            headers = {"x-ms-blob-type": "BlockBlob", "Last-Modified": modified}
            handler.send_file(path, fault, headers, handler.headers.get("x-ms-range"))
        else:
            handler.reply(404, b"", {"x-ms-error-code": "BlobNotFound"})

    def _list(self, handler, container):
        prefix = handler.query.get("prefix", "")
        files, folders = self.listing(prefix, handler.query.get("delimiter"))
        items = [f"<BlobPrefix><Name>{escape(name)}</Name></BlobPrefix>" for name in folders]
        items += [
            f"<Blob><Name>{escape(name)}</Name><Properties><BlobType>BlockBlob</BlobType>"
            f"<Content-Length>{(self.folder / name).stat().st_size}</Content-Length>"
            "</Properties><Metadata/></Blob>"
            for name in files
        ]
        page = (
            f'<EnumerationResults ServiceEndpoint="{self.url}/account" ContainerName="{container}">'
            f"<Prefix>{escape(prefix)}</Prefix><Blobs>{''.join(items)}</Blobs><NextMarker/>"
            "</EnumerationResults>"
        )
        handler.reply(200, page.encode(), {"Content-Type": "application/xml"})
