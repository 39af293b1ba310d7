"""Each client as its makers ship it, with telemetry and updates off, in a home of its own."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import anyio

from tests.clients.model import Call
from tests.support.manual import ROOT

INSTALLED = ROOT / ".cache/clients"
MODULES = INSTALLED / "node_modules"
KEY = "a-made-up-key-for-these-tests-only"


def _packaged(pattern):
    """A platform's own package holds the program, as no install script has put it elsewhere."""
    return min(MODULES.glob(pattern), key=lambda path: len(str(path)))


class Client:
    """`url` is the model's, or the proxy's for a topic, with no `/v1`."""

    def __init__(self, folder, url, **environment):
        self.project, self.home, self.url = folder / "project", folder / "home", url
        self.environment = {
            "HOME": str(self.home),
            "TMPDIR": str(self.home),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}",
            "LANG": "C.UTF-8",
            "DO_NOT_TRACK": "1",
            **environment,
        }
        self.set_up()

    def write(self, path, content):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))

    async def run(self, *command):
        done = await anyio.run_process(
            list(map(str, command)),
            cwd=self.project,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.STDOUT,
            check=False,
        )
        print(output := done.stdout.decode())
        assert done.returncode == 0
        return output

    async def say(self, text, *options):
        """One prompt, in a new session unless an option says otherwise. Gives what it printed."""
        return await self.run(*self.command(text, *options))


class ClaudeCode(Client):
    name, again = "claude-code", ["--continue"]

    def set_up(self):
        off = """CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC DISABLE_AUTOUPDATER DISABLE_TELEMETRY
            DISABLE_ERROR_REPORTING CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL"""
        self.environment |= dict.fromkeys(off.split(), "1") | {"AWS_EC2_METADATA_DISABLED": "true"}
        self.environment |= {"ANTHROPIC_BASE_URL": self.url, "ANTHROPIC_API_KEY": KEY}

    def command(self, text, *options):
        allowed = ["--allowedTools", "Bash(touch:*)", "--permission-mode", "acceptEdits"]
        return [_packaged("@anthropic-ai/claude-code-*/claude"), *allowed, *options, "-p", text]

    def shell(self, line):
        return Call("Bash", {"command": line})

    def delegation(self, task):
        return [Call("Agent", {"description": "Help", "prompt": task, "run_in_background": False})]


class Codex(Client):
    name, again = "codex", ["resume", "--last"]

    def set_up(self):
        self.environment |= {"CODEX_HOME": str(self.home / ".codex"), "INSTAR_PROXY_KEY": KEY}
        off = ("plugins", "remote_plugin", "apps", "daemon_auto_start", "daemon_updates")
        settings = f"""
            model_provider = "instar"
            check_for_update_on_startup = false
            sandbox_mode = "danger-full-access"
            web_search = "disabled"
            analytics.enabled = false
            feedback.enabled = false
            otel.metrics_exporter = "none"
            features = {{ {", ".join(f"{name} = false" for name in off)} }}
            projects."{self.project}".trust_level = "trusted"
            [model_providers.instar]
            name = "instar"
            base_url = "{self.url}/v1"
            env_key = "INSTAR_PROXY_KEY"
        """
        self.write(self.home / ".codex/config.toml", settings)

    def command(self, text, *options):
        # The hooks are the test's own. A person trusts theirs with /hooks.
        program = _packaged("@openai/codex-*/vendor/*/bin/codex")
        return [program, "exec", "--dangerously-bypass-hook-trust", *options, text]

    def shell(self, line):
        return Call("exec", f"text(await tools.exec_command({json.dumps({'cmd': line})}))")

    def delegation(self, task):
        spawn = Call("spawn_agent", {"task_name": "help", "message": task, "fork_turns": "none"})
        wait = Call("wait_agent", {"timeout_ms": 120_000})
        return [call._replace(namespace="collaboration") for call in (spawn, wait)]


class GeminiCli(Client):
    name, again = "gemini", ["--resume", "latest"]

    def set_up(self):
        self.environment |= {
            "GEMINI_API_KEY": KEY,
            "GOOGLE_GEMINI_BASE_URL": self.url,
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
            "GEMINI_CLI_NO_RELAUNCH": "true",
            "METADATA_SERVER_DETECTION": "none",
        }
        settings = {
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
            "security": {"auth": {"selectedType": "gemini-api-key"}},
        }
        self.write(self.home / ".gemini/settings.json", settings)

    def command(self, text, *options):
        program = [shutil.which("node"), MODULES / "@google/gemini-cli/bundle/gemini.js"]
        return [*program, "-m", "gemini-2.5-pro", "--approval-mode", "yolo", *options, "-p", text]

    def shell(self, line):
        return Call("run_shell_command", {"command": line})

    def delegation(self, task):
        return [Call("invoke_agent", {"agent_name": "generalist", "prompt": task})]
