"""A linear head in closed form, from summed statistics."""

import torch
from torch import Tensor


def pack_gram(gram: Tensor) -> Tensor:
    rows, columns = torch.triu_indices(*gram.shape)
    return gram[rows, columns]


def unpack_gram(upper: Tensor, side: int) -> Tensor:
    gram = upper.new_zeros(side, side)
    rows, columns = torch.triu_indices(side, side)
    gram[rows, columns] = gram[columns, rows] = upper
    return gram


def solve_ridge(gram: Tensor, width: int, embedding: int, penalty: tuple[float, float]) -> Tensor:
    """Returns (width + 1, outputs), the bias last. `gram` is AᵀA for rows of [inputs, 1, targets].

    The penalties are on the mean loss: for the first `embedding` inputs, and for the others.
    """
    mean = gram / gram[width, width].clamp(min=1e-9)
    diagonal = [penalty[0]] * embedding + [penalty[1]] * (width - embedding) + [1e-9]
    system = mean[: width + 1, : width + 1] + mean.new_tensor(diagonal).diag()
    weights: Tensor = torch.linalg.solve(system, mean[: width + 1, width + 1 :])
    return weights
