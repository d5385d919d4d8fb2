"""The five steps as an HTTP service, on the port given."""

import sys

import uvloop
from aiohttp import web

from benchmarks.workload import work


async def step(request):
    return web.json_response(work(request.match_info["step"], await request.json()))


if __name__ == "__main__":
    app = web.Application()
    app.add_routes([web.post("/{step}", step)])
    web.run_app(
        app,
        host="127.0.0.1",
        port=int(sys.argv[1]),
        print=None,
        access_log=None,
        loop=uvloop.new_event_loop(),
        backlog=4096,
    )
