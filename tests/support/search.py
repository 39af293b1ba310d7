from instar_proto.topics._search import KINDS, search


async def found(instar, query, kinds=KINDS):
    """The texts that the page's search finds."""
    results = await instar.driver.run(search(query, kinds, 100))
    return [hit.text for hits in results.values() for hit in hits.found]
