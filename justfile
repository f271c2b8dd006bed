# List the recipes
default:
    @just --list

# Bring the example stack to Ready on the simulator
demo:
    cargo run -- up --simulate --once -f examples/shop.yaml

# Run every Rust test
test:
    cargo test --workspace

# Run the unit and property tests
unit:
    cargo test --workspace --lib

# Run the tests that start real processes, or those whose name has FILTER
system filter="":
    cargo test --workspace --test system --test cli -- {{ quote(filter) }}

# Hold the simulator and Lazuli against Microsoft's Python SDK
interop:
    tests/interop/run

# Check formatting and lints
lint:
    cargo fmt --all --check
    cargo clippy --workspace --all-targets -- -D warnings

# Do all that CI does
ci:
    .ci/run

# Measure how many requests a second the simulator serves
bench-sim:
    cargo bench -p lazuli-arm-sim --bench speed
