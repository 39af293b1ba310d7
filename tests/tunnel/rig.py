"""A tunnel on a synchronous host, with a store that can refuse writes."""

from instar_proto import flow
from instar_proto.errors import StoreError
from instar_proto.runtime import Assembly, Commit, MemoryStore
from instar_proto.sim import Host
from instar_proto.sim.tunnel import Invariants, World
from instar_proto.tunnel import SPEC
from instar_proto.tunnel._stored_fields import TunnelMemory, remember


class FickleStore(MemoryStore):
    works = True

    def commit(self, commits):
        if not self.works:
            raise StoreError("the disk is full")
        return super().commit(commits)


def damage(store, body=b"{not json"):
    key = flow.key_of(TunnelMemory, "")
    store.commit([Commit(key=key, version=store.load(key).version, records={"state/": body})])


def booted(settings, providers, stored=None):
    def assemble(new_id):
        assembly = Assembly(new_id)
        assembly.add(SPEC, settings)
        return assembly

    host = Host(assemble, now=0, store=FickleStore())
    if isinstance(stored, bytes):
        damage(host.store, stored)
    elif stored is not None:
        host.run(remember("", stored))
    Invariants.under(settings).watch(host)
    world = World(host, providers)
    world.boot()
    return host, world
