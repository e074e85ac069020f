import asyncio

import pytest


@pytest.fixture(params=["invoke", "ainvoke"])
def chat(request):
    def chat(agent, said="Write it.", config=None):
        value = {"messages": [("user", said)]} if isinstance(said, str) else said
        if request.param == "invoke":
            return agent.invoke(value, config)
        return asyncio.run(agent.ainvoke(value, config))

    return chat
