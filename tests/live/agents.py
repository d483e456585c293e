"""How to start each real agent against the scripted model.

Each function writes the agent's settings under a scratch home, and returns its command and its variables.
"""

import json
import os
from pathlib import Path

INSTALL = Path(os.environ.get("IDLENESS_TEST_AGENTS") or Path(__file__).parents[2] / ".agents").resolve()
BIN = INSTALL / "node_modules" / ".bin"

CODEX_CONFIG = """\
model = "gpt-6.2-sol"
model_provider = "scripted"
check_for_update_on_startup = false
web_search = "disabled"
analytics.enabled = false
feedback.enabled = false
otel.metrics_exporter = "none"

[features]
apps = false
plugins = false
remote_plugin = false
api_key_model_discovery = false
enable_request_compression = false

[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
env_key = "SCRIPTED_API_KEY"
wire_api = "responses"
"""


def claude(home, url):
    settings = {"permissions": {"defaultMode": "default", "allow": ["Bash(./job:*)"]}}
    _write(home / ".claude/settings.json", json.dumps(settings))
    return ["claude-agent-acp"], {
        "ANTHROPIC_API_KEY": "dummy",
        "ANTHROPIC_BASE_URL": url,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_AUTOUPDATER": "1",
        "DISABLE_TELEMETRY": "1",
    }


def codex(home, url):
    _write(home / ".codex/config.toml", CODEX_CONFIG.format(url=url))
    return ["codex-acp"], {
        "SCRIPTED_API_KEY": "dummy",
        "INITIAL_AGENT_MODE": "agent-full-access",
        "NO_BROWSER": "1",
    }


def gemini(home, url):
    settings = {
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "privacy": {"usageStatisticsEnabled": False},
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "telemetry": {"enabled": False},
    }
    _write(home / ".gemini/settings.json", json.dumps(settings))
    return ["gemini", "--acp", "--model", "gemini-2.5-flash"], {
        "GEMINI_API_KEY": "dummy",
        "GEMINI_CLI_TRUST_WORKSPACE": "true",
        "GOOGLE_GEMINI_BASE_URL": url,
    }


def opencode(home, url):
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{url}/v1", "apiKey": "dummy"},
        "models": {"one": {"name": "One"}, "two": {"name": "Two"}},
    }
    settings = {
        "model": "scripted/one",
        "provider": {"scripted": provider},
        "enabled_providers": ["scripted"],
        "share": "disabled",
    }
    _write(home / ".config/opencode/opencode.json", json.dumps(settings))
    off = ("AUTOUPDATE", "CLAUDE_CODE", "DEFAULT_PLUGINS", "EXTERNAL_SKILLS", "LSP_DOWNLOAD", "MODELS_FETCH")
    variables = {f"OPENCODE_DISABLE_{feature}": "1" for feature in off}
    return ["opencode", "acp", "--pure"], {**variables, "npm_config_offline": "true"}


def _write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
