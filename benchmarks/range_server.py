"""A file server with latency that takes little CPU time.

The tests' server has a thread for each connection. With hundreds of requests in flight it needs as
much CPU time as the client does, so on a small machine it would be what gets timed.
"""

import asyncio
import re
import threading
from contextlib import contextmanager, suppress
from urllib.parse import unquote


def _reply(folder, request):
    if not (path := folder / unquote(request.split()[1][1:])).exists():
        return b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n"
    with open(path, "rb", buffering=0) as file:
        size = file.seek(0, 2)
        start, end, status = 0, size, "200 OK"
        if asked := re.search(r"Range: bytes=(\d+)-(\d+)", request):
            start, end = int(asked[1]), min(size, int(asked[2]) + 1)
            status = f"206 Partial Content\r\nContent-Range: bytes {start}-{end - 1}/{size}"
        file.seek(start)
        head = f"HTTP/1.1 {status}\r\nContent-Length: {end - start}\r\n\r\n"
        return head.encode() + file.read(end - start)


@contextmanager
def serving(folder, latency, bytes_per_second):
    """Give the URL of `folder`. Each reply comes whole, when its last byte would have."""

    async def serve(reader, writer):
        with suppress(EOFError, ConnectionError):
            while request := await reader.readuntil(b"\r\n\r\n"):
                reply = _reply(folder, request.decode())
                await asyncio.sleep(latency + len(reply) / bytes_per_second)
                writer.write(reply)
        writer.close()

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(serve, "127.0.0.1", 0, backlog=1024))
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        server.close()
        for connection in asyncio.all_tasks(loop):
            loop.run_until_complete(connection)
        loop.close()
