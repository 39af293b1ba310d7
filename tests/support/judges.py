"""A scripted model that objects to drafts by a word in them."""

from instar_adapters.testing import ScriptedModel


def objecting_to(word):
    """ArcCheck finds that a draft with this word contradicts every item."""

    def judge(data):
        ids = [item["id"] for item in data["items"]]
        return {"contradicts": ids if word in data["draft"] else [], "actsOn": []}

    model = ScriptedModel()
    model.on("arccheck", judge)
    return model
