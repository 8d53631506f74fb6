"""Joins a meeting on loopback as many peers: PORT COUNT. They answer at once that every path is open."""

import asyncio
import os
import resource
import sys
import time

from preflight.cluster import messages
from preflight.cluster.channel import HOST_BYTES, Channel
from preflight.cluster.paths import Listener
from preflight.cluster.place import MeetingPlace
from preflight.cluster.trust import Exchange, Trust
from preflight.facts.cluster import Member, Rail


async def peer(port, rank):
    channel = Channel(*await asyncio.open_connection("127.0.0.1", port, limit=HOST_BYTES))
    channel.send(messages.Knock(messages.PROTOCOL, ""))
    challenge = await channel.receive(messages.Challenge, seconds=60)
    proof = await trust.prove("guest", Exchange("", challenge.nonce, channel.end("peername")))
    channel.send(messages.Claim(f"peer{rank}", {}, proof))
    await channel.receive(messages.Welcome, seconds=60)
    # The host really dials a few of these, so they lie on its own loopback interface.
    rails = (Rail("gloo", "10.77.0.1", "lo", 24),)
    aspects = {f"NCCL_SETTING_{number}": "1" for number in range(20)}
    member = Member(f"peer{rank}", f"peer{rank}", "", rank, "gloo", rails, aspects)
    channel.send(messages.Hello(member, (), listener.port, listener.token, time.time(), 120))
    while True:
        order = await channel.receive(messages.Waiting, messages.Dial, messages.Verdict, seconds=60)
        if isinstance(order, messages.Verdict):
            return order
        if isinstance(order, messages.Dial):
            channel.send(messages.Dialled(("ok",) * len(order.targets)))


async def main(port, count):
    await listener.start()
    verdicts = await asyncio.gather(*(peer(port, rank) for rank in range(1, count + 1)))
    assert all(not verdict.stops and verdict.picture.nodes == count + 1 for verdict in verdicts), verdicts[0]


listener = Listener()
trust = Trust(MeetingPlace("", 0, 0, False, {}), os.environ["PREFLIGHT_TOKEN"])
_, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
asyncio.run(main(*map(int, sys.argv[1:])))
