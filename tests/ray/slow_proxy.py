"""`python slow_proxy.py HOST PORT SERVER_PORT SECONDS` passes connections on, and holds each request back a while."""

import asyncio
import sys
from contextlib import closing, suppress


async def serve(host, port, server_port, seconds):
    async def connect(from_client, to_client):
        answered = True

        async def relay(reader, writer, is_request):
            nonlocal answered
            with closing(writer):
                while data := await reader.read(2**20):
                    wait, answered = is_request and answered, not is_request
                    await asyncio.sleep(float(seconds) if wait else 0)
                    writer.write(data)
                    await writer.drain()

        with closing(to_client), suppress(ConnectionError):
            from_server, to_server = await asyncio.open_connection(host, server_port)
            await asyncio.gather(relay(from_client, to_server, True), relay(from_server, to_client, False))

    await (await asyncio.start_server(connect, host, port)).serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(*sys.argv[1:]))
