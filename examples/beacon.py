"""A promise, a job that goes quiet, and a user who wants to hear more: three hours in a moment.

`Harness` is `Instar` on a virtual clock. In a real program, pass the same options to `Instar.open`.
"""

from tempfile import TemporaryDirectory

import anyio

from instar_adapters.snapshots import FileTail
from instar_adapters.testing import Harness


async def main(log: anyio.Path) -> None:
    async def show(notice):
        print(f"{(kit.clock.now() - start) / 60:3.0f} min  {notice.text}")

    async with Harness.open(
        config={"beacon": {"enabled": True}},
        setup=lambda instar: instar.beacon.watch("launch", FileTail(log)),
        on_notice=show,
    ) as kit:
        instar, start = kit.instar, kit.clock.now()
        await log.write_text("12:00:00 starting\n")
        promise = await instar.beacon.promise("launch", "I'll tell you when the import is done")

        await log.write_text("12:04:10 imported 400 of 900 rows\n")
        await kit.advance(minutes=15)
        await log.write_text("12:15:00 imported 400 of 900 rows\n")  # Only the clock has moved.
        await kit.advance(minutes=105)

        await instar.receive("launch", "Please keep watching")
        await log.write_text("14:03:30 imported 900 of 900 rows\n")
        await kit.advance(minutes=10)

        await instar.beacon.deliver(promise.id)
        await kit.advance(minutes=50)


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        anyio.run(main, anyio.Path(folder, "import.log"))
