# Each request, on its machine.
#   works:   whether the set that a plain installer takes works
#   takes:   what pip and uv take with us. Absent where they refuse
#   advised: what every command advises, where the plain set does not work. Absent if nothing fits
# Only the packages in `conftest.CHIEF` are listed.

- name: a companion that is pinned to another torch
  machine: ["8.6", "13.5"]
  request: torch==2.7.1 torchaudio==2.11.0
  works: false
  advised: torch==2.7.1 torchaudio==2.7.1

- name: a companion that is free to follow
  machine: ["8.6", "13.5"]
  request: torch==2.7.1 torchaudio
  works: false
  takes: torch==2.7.1 torchaudio==2.7.1
  advised: torch==2.7.1 torchaudio==2.7.1

- name: one requirement limits what another brings
  machine: ["7.5", "12.2"]
  request: torch==2.7.1 detector
  works: true
  takes: torch==2.7.1 torchvision==0.22.1

- name: a misfit that is only brought
  machine: ["6.1", "12.9"]
  request: detector
  works: false
  takes: torch==2.7.1 torchvision==0.22.1
  advised: torch==2.7.1 torchvision==0.22.1

- name: falling back would lose an extra that another package asks for
  machine: ["6.1", "13.0"]
  request: flax
  works: false

- name: falling back would give a placeholder
  machine: ["6.1", "13.0"]
  request: reserved
  works: false

- name: a constraint
  machine: ["6.1", "12.9"]
  request: torch
  constraint: torch!=2.7.1
  works: false
  takes: torch==2.7.0
  advised: torch==2.7.0

- name: a constraint that only a refusal shows
  machine: ["12.0", "13.0"]
  request: torch==2.7.1
  constraint: torch!=2.8.0
  works: false
  advised: torch==2.10.0
