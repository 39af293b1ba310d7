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

    async def compact(self):
        await self.say("/compact", *self.again)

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

    async def compact(self):
        await self.say("Go on.", "-c", "model_auto_compact_token_limit=5", *self.again)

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

    async def compact(self):
        settings = json.loads((path := self.home / ".gemini/settings.json").read_text())
        self.write(path, settings | {"model": {"compressionThreshold": 1e-7}})
        await self.say("Go on.", *self.again)
        self.write(path, settings)

    def delegation(self, task):
        return [Call("invoke_agent", {"agent_name": "generalist", "prompt": task})]


class Opencode(Client):
    name, provider = "opencode", "anthropic"

    def set_up(self):
        off = "AUTOUPDATE MODELS_FETCH DEFAULT_PLUGINS LSP_DOWNLOAD CLAUDE_CODE EXTERNAL_SKILLS"
        self.environment |= {f"OPENCODE_DISABLE_{name}": "1" for name in off.split()}
        self.environment |= {"npm_config_offline": "true", "INSTAR_PROXY_KEY": KEY}
        options = {"baseURL": f"{self.url}/v1", "apiKey": "{env:INSTAR_PROXY_KEY}"}
        settings = {"provider": {self.provider: {"options": options}}, "share": "disabled"}
        self.write(self.project / "opencode.json", settings)

    def command(self, text, *options):
        model = {"anthropic": "claude-sonnet-4-5", "openai": "gpt-5.4"}[self.provider]
        program = _packaged("opencode-linux-*/bin/opencode")
        return [program, "run", "-m", f"{self.provider}/{model}", *options, text]

    def shell(self, line):
        return Call("bash", {"command": line, "description": "Make a file"})


class OpencodeOpenAI(Opencode):
    name, provider = "opencode-openai", "openai"


class Aider(Client):
    name, model = "aider", "gpt-4o"

    def set_up(self):
        self.environment |= {
            "OPENAI_API_BASE": f"{self.url}/v1",
            "OPENAI_API_KEY": KEY,
            "ANTHROPIC_API_BASE": self.url,
            "ANTHROPIC_API_KEY": KEY,
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        }
        # With a fresh copy of the price list, it does not look for one.
        [prices] = INSTALLED.glob("aider/lib/*/site-packages/litellm/model_prices_*_backup.json")
        cache = self.home / ".aider/caches/model_prices_and_context_window.json"
        self.write(cache, prices.read_text())

    def command(self, text, *options):
        off = "analytics check-update show-release-notes show-model-warnings detect-urls pretty"
        flags = [*(f"--no-{name}" for name in off.split()), "--yes-always", "--model", self.model]
        return [INSTALLED / "aider/bin/aider", *flags, *options, "--message", text]

    def shell(self, line):
        """It has no tools: this is the edit that makes the file which `touch` would."""
        return f"{line.split()[-1]}\n```\n<<<<<<< SEARCH\n=======\nshipped\n>>>>>>> REPLACE\n```\n"


class AiderAnthropic(Aider):
    name, model = "aider-anthropic", "claude-sonnet-4-5"


class Vercel(Client):
    name, provider = "vercel", "openai"

    def set_up(self):
        self.environment |= {"INSTAR_PROXY_KEY": KEY, "PROXY": self.url, "NODE_PATH": str(MODULES)}

    def command(self, text, *options):
        return [shutil.which("node"), Path(__file__).with_name("vercel.cjs"), self.provider, text]

    def shell(self, line):
        return Call("touch", {"name": line.split()[-1]})


class VercelAnthropic(Vercel):
    name, provider = "vercel-anthropic", "anthropic"
