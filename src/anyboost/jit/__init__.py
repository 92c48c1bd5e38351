"""The compiler back end: kernel decorators, SIMD intrinsics, precompiled code and the disk cache.

`kernel` binds arguments and asks `loader` for machine code. That comes from the wheel or the cache,
or else from `numba_backend` (Python to LLVM IR) and `codegen` (LLVM IR to an object file). Numba is
imported only then.
"""
