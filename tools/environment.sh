# Sourced by the scripts beside it. `install_project EXTRAS` makes the virtual environment if need be,
# builds the project in place, and activates the environment. docs/development.md has the variables.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

install_project() {
  local environment="${VENV:-.venv}"
  if [ ! -e "$environment/bin/activate" ]; then
    "${PYTHON:-python3}" -m venv "$environment"
  fi
  source "$environment/bin/activate"
  echo "Installing into $environment and compiling; the first time takes several minutes." >&2
  python -m pip install --quiet "${TORCH:-$(grep -o 'torch>=[0-9.]*' pyproject.toml)}" "setuptools>=77" "cmake>=3.25" ninja
  # A machine without a GPU cannot run the CUDA kernels. If they are asked for, any one architecture
  # shows that they compile.
  if ! command -v nvidia-smi >/dev/null; then
    export TORCH_MULTINOMIAL_CUDA="${TORCH_MULTINOMIAL_CUDA:-0}"
    export TORCH_CUDA_ARCH_LIST="${TORCH_CUDA_ARCH_LIST:-9.0}"
  fi
  python -m pip install --quiet --no-build-isolation --editable ".[$1]"
}
