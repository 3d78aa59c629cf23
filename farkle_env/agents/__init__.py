"""The agent protocol, loading agents by name, opponent pools and table policies."""

from farkle_env.agents.namespaces import SourceSnapshot
from farkle_env.agents.protocol import TurnAgent, attach_progress_index, get_signature, query_agent
from farkle_env.agents.python_agents import load_file_agent, load_module_agent
from farkle_env.agents.registry import load_spec, resolve_agent
from farkle_env.agents.replies import Replies, Reply, ReplyCallback, TextActions
from farkle_env.agents.spec import AgentSpec
from farkle_env.agents.table_policy import RandomAgent, TableAgent, TablePolicy
