# tests/interop/run checks both. `just proto-baseline` renews what `breaking` compares with.
version: v2
modules:
  - path: proto
lint:
  use: [STANDARD]
  ignore_only:
    # Here a zero value is the real default, which a record from before the field existed must get.
    ENUM_ZERO_VALUE_SUFFIX: [proto/lazuli/v1/internal.proto]
breaking:
  use: [FILE]
