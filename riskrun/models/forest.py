"""Boosted trees as a module. Its state is LightGBM's text format, so nothing is pickled."""

import re
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from riskrun.errors import InputError, first_line
from riskrun.models.leaf_tables import LeafTables

#: What the text says of each tree's training, which prediction does not need.
_STATISTICS = re.compile(r"^(split_gain|leaf_weight|leaf_count|internal_\w+)=.*\n", re.M)
#: Fewer rows than this are not worth a second thread.
_SHARED_FROM = 256
#: The fewest rows that are worth making tables of the leaves, and worth using those that are made.
_TABULATED_FROM, _LOOKED_UP_FROM = 1000, 32


def lightgbm() -> ModuleType:
    """LightGBM, imported only when trees are asked for."""
    try:
        import lightgbm
    except (ImportError, OSError) as error:
        raise InputError(
            f"Trees need LightGBM, which does not load: {first_line(error)}. On macOS, run: "
            "brew install libomp"
        ) from None
    return lightgbm


def trees_of(booster: Any, rounds: int | None = None) -> list[str]:
    """The text of each of a booster's trees, up to ``rounds``."""
    text = booster.model_to_string(num_iteration=rounds).partition("end of trees")[0]
    return re.split(r"^Tree=\d+\n", _STATISTICS.sub("", text), flags=re.M)[1:]


class Forest(nn.Module):
    """``offset + factor ×`` the sum of the trees. A round has a tree for each output in turn."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.inputs, self.offset, self.factor = inputs, [0.0] * outputs, 1.0
        self.trees: list[str] = []
        self._booster: Any = None
        self._tables: LeafTables | None = None
        self._is_tabulated = False

    def extend(self, trees: Iterable[str]) -> "Forest":
        self.trees = [*self.trees, *trees]
        self._booster, self._tables, self._is_tabulated = None, None, False
        return self

    def text(self) -> str:
        """The trees as a model that ``lightgbm.Booster(model_str=...)`` takes."""
        width = len(self.offset)
        header = (
            f"tree\nversion=v4\nnum_class={width}\nnum_tree_per_iteration={width}\nlabel_index=0\n"
            f"max_feature_idx={self.inputs - 1}\n"
            f"feature_names={' '.join(f'x{k}' for k in range(self.inputs))}\n"
            f"feature_infos={' '.join(['none'] * self.inputs)}\n\n"
        )
        body = "".join(f"Tree={k}\n{tree}" for k, tree in enumerate(self.trees))
        return f"{header}{body}end of trees\n"

    def _walked(self, rows: np.ndarray) -> np.ndarray:
        # Each call has one thread: on macOS, LightGBM crashes if it starts any beside torch's.
        return self._booster.predict(rows, raw_score=True, num_threads=1).reshape(len(rows), -1)

    def _summer(self, rows: int) -> Callable[[np.ndarray], np.ndarray]:
        """The quicker of two ways to the same sums of the trees, for so many rows."""
        if rows >= _TABULATED_FROM and not self._is_tabulated:
            self._tables, self._is_tabulated = LeafTables.of(self.trees, len(self.offset)), True
        if rows >= _LOOKED_UP_FROM and self._tables is not None:
            return self._tables.sums
        if self._booster is None:
            self._booster = lightgbm().Booster(model_str=self.text())
        return self._walked

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.detach().cpu().reshape(len(inputs), -1).float().numpy()
        sums = np.zeros((len(rows), len(self.offset)))
        if self.trees:
            summer = self._summer(len(rows))
            if (threads := min(torch.get_num_threads(), len(rows) // _SHARED_FROM)) > 1:
                with ThreadPoolExecutor(threads) as pool:
                    sums = np.concatenate(list(pool.map(summer, np.array_split(rows, threads))))
            else:
                sums = summer(rows)
        return torch.from_numpy(self.offset + self.factor * sums).to(inputs.device)

    def get_extra_state(self) -> dict[str, Any]:
        shape = {"inputs": self.inputs, "offset": list(self.offset), "factor": self.factor}
        return shape | {"trees": list(self.trees)}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        if (state["inputs"], len(state["offset"])) != (self.inputs, len(self.offset)):
            raise RuntimeError("the trees have other inputs or outputs")
        self.offset, self.factor, self.trees = list(state["offset"]), state["factor"], []
        self.extend(state["trees"])
