from shieldwall.adapters.labelled import LabelledEnv as LabelledEnv
from shieldwall.adapters.single_agent import SingleAgentEnv as SingleAgentEnv
from shieldwall.api.conformance import check_task as check_task
from shieldwall.api.contracts import certify as certify
from shieldwall.api.contracts import check_shield as check_shield
from shieldwall.api.contracts import explain as explain
from shieldwall.api.contracts import load_task as load_task
from shieldwall.api.contracts import search as search
from shieldwall.api.environments import check_model as check_model
from shieldwall.api.environments import jax_env as jax_env
from shieldwall.api.environments import parallel_env as parallel_env
from shieldwall.api.environments import shield_env as shield_env
from shieldwall.api.learning import exact_graph as exact_graph
from shieldwall.api.learning import learn_graph as learn_graph
from shieldwall.api.learning import learn_opponent as learn_opponent
from shieldwall.api.learning import shield_black_box as shield_black_box
from shieldwall.api.learning import shield_bundle as shield_bundle
from shieldwall.api.risk import risk as risk
from shieldwall.api.training import open_run as open_run
from shieldwall.api.training import train as train
from shieldwall.api.views import probe_views as probe_views
from shieldwall.errors import FormulaError as FormulaError
from shieldwall.errors import InputError as InputError
from shieldwall.errors import LimitError as LimitError
from shieldwall.errors import NoShieldError as NoShieldError
from shieldwall.errors import ShieldError as ShieldError
from shieldwall.errors import ShieldwallError as ShieldwallError
from shieldwall.logic.monitor import Monitor as Monitor
from shieldwall.model.abstraction import AgentSafetyState as AgentSafetyState
from shieldwall.model.abstraction import SafetyAbstraction as SafetyAbstraction
from shieldwall.model.abstraction import TemporalSafety as TemporalSafety
from shieldwall.model.abstraction import (
    unsafe_keys_from_abstraction as unsafe_keys_from_abstraction,
)
from shieldwall.model.game import Game as Game
from shieldwall.model.graph import Edge as Edge
from shieldwall.model.graph import JointGraph as JointGraph
from shieldwall.model.graph_file import load_graph as load_graph
from shieldwall.model.profile import Profile as Profile
from shieldwall.model.python_game import PythonGame as PythonGame
from shieldwall.model.task import Task as Task
from shieldwall.model.view import View as View
from shieldwall.runtime.running import load_shield as load_shield
from shieldwall.shields.certificate import Certificate as Certificate
from shieldwall.shields.probabilistic.cache import (
    SHIELD_SEMANTICS_VERSION as SHIELD_SEMANTICS_VERSION,
)
