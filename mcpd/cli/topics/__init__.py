"""The pages that `mcpd help TOPIC` prints."""

TOPICS = {
    "agents": "the page for a coding agent, as an Agent Skill",
    "config": "every key of the config",
}


def page(topic: str) -> str:
    if topic == "config":
        from mcpd.cli.topics.config_keys import listing

        return listing()
    from importlib.resources import files

    return files(__name__).joinpath(f"{topic}.md").read_text("utf-8")
