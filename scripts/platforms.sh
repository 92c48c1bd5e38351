#!/bin/sh
# Tests a wheel on an emulated platform, from x86-64 Linux. See docs/architecture.md.
#
#   scripts/platforms.sh windows|arm|old-cpu [arguments for pytest]
#
# Everything goes into build/platforms. A wheel that is newer than the source is used again.
set -eu
cd "$(dirname "$0")/.."
platform=$1
shift
work=$PWD/build/platforms
PYTHON_VERSION=3.12
EXTRAS=plot,dask
TEST_PACKAGES="pytest pandas polars openpyxl"

# build_wheel FOLDER TRIPLE: the kernels are cross-compiled, so this runs at native speed.
build_wheel() {
    wheel=$(find "$1" -maxdepth 1 -name '*.whl')
    if [ -z "$wheel" ] || [ -n "$(find src -type f ! -name '*.pyc' -newer "$wheel")" ]; then
        rm -f "$1"/*.whl
        ANYBOOST_WHEEL_TRIPLE=$2 uv build --quiet --wheel --out-dir "$1"
    fi
}

# install FOLDER TRIPLE [uv's options]: the platform's wheel, with what the tests need.
install() {
    folder=$1 triple=$2
    shift 2
    build_wheel "$folder" "$triple"
    uv pip install --quiet --reinstall-package anyboost "$@" \
        "$(echo "$folder"/*.whl)[$EXTRAS]" $TEST_PACKAGES
}

# conda_python FOLDER SUBDIR [packages]: a Python for another platform.
conda_python() {
    folder=$1 subdir=$2
    shift 2
    [ -d "$folder/python" ] || micromamba create --quiet --yes --prefix "$folder/python" \
        --platform "$subdir" --override-channels --channel conda-forge "python=$PYTHON_VERSION" "$@"
}

set_up_native() {
    [ -d "$work/native/python" ] || uv venv --quiet "$work/native/python"
    install "$work/native" x86_64-unknown-linux-gnu --python "$work/native/python"
}

set_up_windows() {
    home=$work/windows
    conda_python "$home" win-64
    packages=$home/python/Lib/site-packages
    install "$home" x86_64-pc-windows-msvc --target "$packages" \
        --python-platform x86_64-pc-windows-msvc --python-version $PYTHON_VERSION
    # Python's queries of WMI fail under Wine. Without the module it asks the registry.
    echo 'import sys; sys.modules["_wmi"] = None' > "$packages/no_wmi.pth"
    # Wine 8 lacks CopyFile2, and `shutil` can do without it.
    echo 'import _winapi; vars(_winapi).pop("CopyFile2", None)' > "$packages/no_copyfile2.pth"
    # Dask waits to see the clock stand still between two readings, as Windows' coarse one does.
    echo 'import time; time.time = lambda fine=time.time: round(fine(), 3)' > "$packages/clock.pth"
    # Extensions written in Rust import a function that Wine 8 has only under its older name.
    printf 'EXPORTS\nProcessPrng = advapi32.SystemFunction036\n' > "$home/random.def"
    ld -m i386pep --dll -e 0 -o "$home/python/bcryptprimitives.dll" "$home/random.def"
    # Microsoft's own C runtime, which comes with this Python, in place of Wine's.
    export WINEDLLOVERRIDES='ucrtbase=n,b;mscoree=;mshtml=;winedbg.exe='
    export WINEPREFIX="$home/wine" WINEPATH="Z:$home/python/Library/bin" WINEDEBUG=-all
    [ -d "$WINEPREFIX" ] || wine winecfg -v win10
    python="wine $home/python/python.exe"
}

set_up_arm() {
    home=$work/arm
    conda_python "$home" linux-aarch64 libstdcxx sysroot_linux-aarch64=2.28
    install "$home" aarch64-unknown-linux-gnu \
        --target "$home/python/lib/python$PYTHON_VERSION/site-packages" \
        --python-platform aarch64-manylinux_2_28 --python-version $PYTHON_VERSION
    system=$home/python/aarch64-conda-linux-gnu/sysroot
    emulate "$home/python/bin/python$PYTHON_VERSION" qemu-aarch64-static -cpu cortex-a72 -L "$system"
}

# Nehalem (2008) has no AVX, and is the oldest CPU that NumPy's wheels run on.
set_up_old_cpu() {
    emulate "$work/native/python/bin/python" qemu-x86_64-static -cpu Nehalem
}

# emulate PYTHON QEMU...: a wrapper that is also `sys.executable`, so child processes use it too.
emulate() {
    real=$1
    shift
    python=$(dirname "$real")/emulated
    printf '#!/bin/sh\nexec %s -0 "$0" "%s" "$@"\n' "$*" "$real" > "$python"
    chmod +x "$python"
}

# The share of the tests, chosen by what differs on each platform.
tests="tests/platforms/test_same_bits.py tests/model/test_fixtures.py tests/parallel
    tests/tree/test_prediction.py"
case $platform in
windows) # without TLS, as `openssl req` fails to make the test's certificate under Wine
    tests="tests/platforms tests/io tests/cli/test_commands.py tests/model tests/parallel
        tests/data/test_reading_columns.py tests/tree/test_prediction.py
        tests/estimators/test_faults.py tests/dask/test_cluster.py
        --deselect tests/dask/test_cluster.py::test_large_histograms_over_tls"
    ;;
arm | old-cpu) ;;
*) echo "name a platform: windows, arm or old-cpu" >&2 && exit 2 ;;
esac
[ $# -gt 0 ] || set -- $tests

mkdir -p "$work/native" "$work/$platform"
set_up_native
(cd tests && "$work/native/python/bin/python" -m support.seeded_fits "$work/models")
"set_up_$(echo "$platform" | tr - _)"
ANYBOOST_REFERENCE_MODELS=build/platforms/models $python -m pytest --quiet "$@"
