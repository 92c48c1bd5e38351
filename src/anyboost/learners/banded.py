"""Penalised least squares with symmetric banded matrices, by the LDLᵀ factorisation.

A matrix is held as (size, bands), where [i, k] is its entry (i, i + k). Unlike LAPACK's, these
routines give the same bits on every CPU.
"""

import numpy as np

from anyboost.jit.intrinsics import larger, smaller
from anyboost.jit.kernel import Task, inline, kernel
from anyboost.utils.arrays import Array


@inline
def factorise(matrix: Array, least_pivot: float) -> None:
    """Factorise in place, leaving D on the diagonal and Lᵀ above it."""
    size, bands = matrix.shape
    for i in range(size):
        width = smaller(bands, size - i)
        matrix[i, 0] = larger(matrix[i, 0], least_pivot)
        for j in range(1, width):
            multiplier = matrix[i, j] / matrix[i, 0]
            for k in range(j, width):
                matrix[i + j, k - j] -= multiplier * matrix[i, k]
            matrix[i, j] = multiplier


@kernel
def _factorise_and_invert(task: Task, matrices: Array, least_pivot: float, inverses: Array) -> None:
    """Factorise each matrix, and find the band of its inverse (Takahashi's recurrence)."""
    count, size, bands = matrices.shape
    for number in range(count):
        factors, inverse = matrices[number], inverses[number]
        factorise(factors, least_pivot)
        for i in range(size - 1, -1, -1):
            width = smaller(bands, size - i)
            for j in range(width - 1, -1, -1):
                entry = 1 / factors[i, 0] if j == 0 else 0.0
                for k in range(1, width):
                    entry -= factors[i, k] * inverse[i + smaller(j, k), abs(j - k)]
                inverse[i, j] = entry


@inline
def substitute(factors: Array, vector: Array) -> None:
    """Solve a factorised system in place, by substituting forward and back."""
    size, bands = factors.shape
    for i in range(size):
        for k in range(1, smaller(bands, size - i)):
            vector[i + k] -= factors[i, k] * vector[i]
    for i in range(size - 1, -1, -1):
        vector[i] /= factors[i, 0]
        for k in range(1, smaller(bands, size - i)):
            vector[i] -= factors[i, k] * vector[i + k]


@kernel
def _substitute(task: Task, factors: Array, vectors: Array) -> None:
    """Do `substitute` for each of `vectors`, (matrices, size)."""
    for number in range(len(factors)):
        substitute(factors[number], vectors[number])


class BandedSystems:
    """Positive definite matrices, (matrices, size, bands), with no eigenvalue below `least`."""

    def __init__(self, matrices: Array, least: float) -> None:
        self._factors, self.inverses = matrices.copy(), np.zeros(matrices.shape)
        _factorise_and_invert(self._factors, least, self.inverses)()

    def solve(self, vectors: Array) -> Array:
        solutions = vectors.copy()
        _substitute(self._factors, solutions)()
        return solutions

    def traces(self, others: Array) -> Array:
        """Return the trace of each matrix's inverse times another with the same bands."""
        products = self.inverses * others
        return 2 * products.sum(axis=(1, 2)) - products[:, :, 0].sum(axis=1)


def quadratic_forms(matrices: Array, vectors: Array) -> Array:
    """Return vᵀAv for each matrix and its vector."""
    total = matrices[:, :, 0] * vectors * vectors
    for k in range(1, matrices.shape[2]):
        total[:, :-k] += 2 * matrices[:, :-k, k] * vectors[:, :-k] * vectors[:, k:]
    return total.sum(axis=1)
