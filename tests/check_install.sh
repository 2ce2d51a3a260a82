#!/usr/bin/env bash
# Installs the last commit as a wheel and from its git URL, with no extras, and uses each from outside the checkout.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

"${PYTHON:-python3}" -m venv env
export PATH="$work/env/bin:$PATH"
unset PYTHONPATH
git clone --quiet "$root" source
pip wheel --quiet --no-deps --wheel-dir dist ./source
cp source/docs/examples/*.csv .
programs=$(find source/programs -name '[a-z]*.py' | wc -l)
rm -rf source

for package in dist/*.whl "git+file://$root"; do
  pip install --quiet -c "$root/constraints.txt" "$package"
  test "$(tfcompile list --json | grep -c '"summary"')" -eq "$programs"
  tfcompile compile lasso -p intercept=true --like diabetes.csv --standardize --optimize -o model >/dev/null
  test "$(tfcompile run model diabetes.csv --query diabetes_query.csv | wc -l)" -eq "$(wc -l <diabetes_query.csv)"
  for target in decoder llama; do
    tfcompile compile ridge -p intercept=true --like diabetes.csv --standardize --optimize --target $target \
      --min-rows 100 --eps 1000 -o $target >/dev/null
    test "$(tfcompile run $target diabetes.csv --query diabetes_query.csv | wc -l)" -eq "$(wc -l <diabetes_query.csv)"
    tfcompile audit $target | sed -n 1p
    rm -r $target
  done
  tfcompile prove | tail -n 1
  tfcompile audit model -o audit.html | sed -n 1p
  grep -q "<math" audit.html
  said=$(tfcompile export model --to onnx -o model.onnx 2>&1 || true)
  grep -q "pip install" <<<"$said"
  tfcompile compile ridge --d 2 --n 8 -o model >/dev/null
  tfcompile export model --to coq -o proof >/dev/null
  diff <(ls proof) <( (ls "$root/proofs/coq"; echo Model.v) | sort)
  rm -r model audit.html proof
  pip uninstall --quiet --yes tfcompile
  echo "ok: $package"
done
