#!/usr/bin/env python3
"""Drive `restitch mcp` with the official client for Python, on a copy of examples/median.

It lists the tools, has the example fixed, cancels a second call, and verifies a patch of its own.
Needs the package `mcp`. The flags after the binary go to `restitch mcp`.

  mcp_client.py restitch --model smollm3-3b
"""

import asyncio
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client

TESTS = {"command": ["python3", "-m", "unittest"]}
OWN_PATCH = """\
--- a/stats.py
+++ b/stats.py
@@ -12,2 +12,2 @@
     middle = len(ordered) // 2
-    return ordered[middle]
+    return (ordered[middle] + ordered[~middle]) / 2
"""


async def call(session: ClientSession, tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """Calls a tool until its job has ended, and prints the result."""
    start, messages = time.monotonic(), []

    async def hear(progress: float, total: float | None, message: str | None) -> None:
        messages.append(message)

    while True:
        reply = await session.call_tool(tool, arguments, progress_callback=hear)
        if reply.is_error:
            sys.exit(f"{tool} failed: {reply.content}")
        result: dict[str, Any] = reply.structured_content
        if result["status"] != "running":
            break
        arguments = {"job": result["job"]}
    seconds = time.monotonic() - start
    print(
        f"{tool}: {seconds:.1f} s, {len(messages)} reports of progress {messages[-1:]}\n  {result}"
    )
    return result


async def main(project: Path) -> None:
    words = ["mcp", str(project), *sys.argv[2:]]
    server = StdioServerParameters(command=sys.argv[1], args=words, env=dict(os.environ))
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        await session.initialize()
        print("tools:", *(it.name for it in (await session.list_tools()).tools))
        await call(session, "suspects", TESTS)
        fixed = await call(session, "fix", TESTS)
        second = asyncio.create_task(call(session, "fix", {"command": ["sleep", "600"]}))
        await asyncio.sleep(2)
        second.cancel()
        verdict = await call(session, "verify", TESTS | {"patch": OWN_PATCH})
        await call(session, "apply", {"id": fixed["id"]})
        # One `fix` runs at a time, so this one can end only if the second was really cancelled.
        again = await call(session, "fix", TESTS)
    if [it["status"] for it in [fixed, verdict, again]] != ["fixed", "verified", "already_passing"]:
        sys.exit("a call had the wrong status")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        example = Path(__file__).parent.parent / "examples/median"
        asyncio.run(main(Path(shutil.copytree(example, Path(scratch, "median")))))
