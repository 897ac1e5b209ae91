# The module is a ConfigMixin whose fields come from C++ when it is imported.
from typing import Any

from holdall._config.mixin import ConfigMixin

_config: ConfigMixin
update = _config.update
patch = _config.patch
to_dict = _config.to_dict
get_config_copy = _config.get_config_copy
save_config = _config.save_config
load_config = _config.load_config
codegen_config = _config.codegen_config
get_hash = _config.get_hash
get_type = _config.get_type
get_doc = _config.get_doc
get_origin = _config.get_origin

def __getattr__(name: str) -> Any: ...
