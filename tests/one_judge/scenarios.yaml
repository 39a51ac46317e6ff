# Each request, on its machine. tests/conda_plugin/test_one_judge.py runs those with a `channel`.
#   action:  what every installer does: accept, retry, warn or refuse
#   works:   whether `check`, `fix` and the doctor pass the set that a plain installer takes
#   takes:   what installers take with us. Absent where they refuse
#   advised: what every command advises, where the plain set does not work. Absent if nothing fits
#   says:    words that every installer and `check` use
#   wheels:  more than tests/support/ecosystem.py has. `code` names a file in tests/binaries,
#            and `sdist` publishes the release only as source
#   override: the pin that is offered in place of an application's own, where nothing else fits
#   on_disk: only the installed files show it, so a dry run is not enough
#   locked:  what the project's uv.lock holds. Only the commands that read a lock are asked
#   patched: whether `patch` shuts this GPU out of a build of the channel
#   asks:    a question that no installer is asked, with its exit `code`, and what it `never_says`
#   refuses: whether the index of `wheels` answers 403 for a name that it lacks
# Of wheels, only the packages in `conftest.CHIEF` are listed.

- name: a companion that is pinned to another torch
  machine: ["8.6", "13.5"]
  request: torch==2.7.1 torchaudio==2.11.0
  action: refuse
  works: false
  advised: torch==2.7.1 torchaudio==2.7.1

- name: a companion that is free to follow
  machine: ["8.6", "13.5"]
  request: torch==2.7.1 torchaudio
  action: retry
  works: false
  takes: torch==2.7.1 torchaudio==2.7.1
  advised: torch==2.7.1 torchaudio==2.7.1

- name: one requirement limits what another brings
  machine: ["7.5", "12.2"]
  request: torch==2.7.1 detector
  action: accept
  works: true
  takes: torch==2.7.1 torchvision==0.22.1

- name: a misfit that is only brought
  machine: ["6.1", "12.9"]
  request: detector
  action: retry
  works: false
  takes: torch==2.7.1 torchvision==0.22.1
  advised: torch==2.7.1 torchvision==0.22.1

- name: falling back would lose an extra that another package asks for
  machine: ["6.1", "13.0"]
  request: flax
  action: refuse
  works: false

- name: falling back would give a placeholder
  machine: ["6.1", "13.0"]
  request: reserved
  action: refuse
  works: false

- name: a constraint
  machine: ["6.1", "12.9"]
  request: torch
  constraint: torch!=2.7.1
  action: retry
  works: false
  takes: torch==2.7.0
  advised: torch==2.7.0

- name: a constraint that only a refusal shows
  machine: ["12.0", "13.0"]
  request: torch==2.7.1
  constraint: torch!=2.8.0
  action: refuse
  works: false
  advised: torch==2.10.0

- name: a misfit whose rule only warns
  machine: ["6.1", "12.9"]
  wheels: {xgboost 90: {code: turing_to_blackwell}}
  request: xgboost==90
  action: warn
  works: false
  takes: ""
  says: needs a newer GPU

- name: a misfit with no rule
  machine: ["6.1", "12.9"]
  wheels: {extension 1: {code: turing_to_blackwell}}
  request: extension
  on_disk: true
  action: warn
  works: false
  takes: ""
  says: needs a newer GPU

- name: a package with no rule and only code for single GPUs is doubtful
  machine: ["8.0", "13.0"]
  wheels: {extension 1: {code: sm_100a.cubin}}
  request: torch==2.7.1 extension
  on_disk: true
  action: warn
  works: true
  takes: torch==2.7.1
  says: needs a newer GPU

- name: a CPU build that nobody asked for
  machine: ["8.6", "13.5"]
  wheels: {torch 2.17.0: {}}
  request: torch
  action: warn
  works: false
  takes: torch==2.17.0
  advised: torch==2.16.0
  says: is a CPU build

- name: a bound that only a rule knows
  machine: ["8.6", "13.5"]
  wheels: {numpy 1.26.4: {}, numpy 2.2.0: {}}
  request: torch==2.1.2 numpy
  action: retry
  works: false
  takes: numpy==1.26.4 torch==2.1.2
  advised: numpy==1.26.4 torch==2.1.2
  says: needs numpy<2

- name: an application that pins a misfit
  machine: ["6.1", "12.9"]
  wheels: {docext 1: {requires: [torch==2.16.0]}}
  request: docext
  action: refuse
  works: false
  override: torch==2.7.1

- name: an sdist that rules out the fit
  machine: ["12.0", "13.0"]
  wheels: {speech 1: {sdist: true, requires: [torch<2.8]}, speech 2: {sdist: true}}
  request: torch==2.7.1 speech==1
  action: refuse
  works: false
  advised: torch==2.8.0

- name: offline, a pin must move to a release that is not known
  machine: ["9.0", "13.0"]
  request: tensorflow==2.10.0 keras==2.10.0
  asks: fix requirements.txt --offline --platform linux_x86_64 --python-version 3.10
  code: 1
  says: "Cannot tell what fits: keras"
  never_says: tensorflow==2.15

- name: a newer framework is not worth an older application
  machine: ["6.1", "12.9"]
  wheels: {app 1: {requires: [torch]}, app 2: {requires: [torch===2.7.1]}}
  request: app torch
  asks: suggest -r requirements.txt
  code: 0
  says: torch==2.7.1
  never_says: /whl/

- name: an index that refuses one name is asked for the next
  machine: ["6.1", "12.9"]
  wheels: {app 1: {requires: [unrelated, inner]}, inner 1: {requires: [torch]}}
  refuses: true
  request: unrelated app
  asks: check -r requirements.txt
  code: 1
  says: it brings torch

- name: a project that has only sdists
  machine: ["8.6", "13.5"]
  wheels: {docext 1: {sdist: true}}
  request: docext
  asks: suggest docext
  code: 0
  says: docext
  never_says: check the name

- name: a pinned release with no wheel for the platform
  machine: ["6.1", "12.9"]
  wheels: {torch 2.6.0: {code: maxwell_to_hopper, tag: py3-none-win_amd64}}
  request: torch==2.6.0
  asks: suggest torch==2.6.0
  code: 0
  says: torch==2.7.0

- name: a Jetson is sent to NVIDIA's wheels
  machine: ["8.7", "11.4"]
  request: torch
  asks: check torch
  code: 1
  says: JetPack
  never_says: With a

- name: a lock that fits, though the newest release does not
  machine: ["6.1", "12.9"]
  request: torch
  locked: torch==2.7.1
  action: accept
  works: true

- name: a lock that does not fit, though the newest release does
  machine: ["12.0", "13.0"]
  request: torch
  locked: torch==2.7.1
  action: refuse
  works: false

- name: a conda build that an older one can replace
  machine: ["6.1", "12.9"]
  channel: {libcudnn 90 0: {code: maxwell_to_hopper}, libcudnn 91 0: {code: turing_to_blackwell}}
  request: libcudnn
  action: retry
  works: false
  patched: true

- name: a conda build that is pinned
  machine: ["6.1", "12.9"]
  channel: {libcudnn 90 0: {code: maxwell_to_hopper}, libcudnn 91 0: {code: turing_to_blackwell}}
  request: libcudnn=91
  action: refuse
  works: false
  patched: true

- name: a conda project of which no release serves the GPU
  machine: ["7.0", "12.9"]
  channel: {libfaiss 90 cuda129_0: {code: turing_to_blackwell}}
  request: libfaiss
  action: warn
  works: false
  patched: false

- name: a conda project of which only a CPU build serves the GPU
  machine: ["7.0", "12.9"]
  channel: {libfaiss 90 cpu_0: {}, libfaiss 91 cuda129_0: {code: turing_to_blackwell}}
  request: libfaiss
  action: retry
  works: false
  patched: true

- name: a conda build whose rule only warns
  machine: ["7.0", "12.9"]
  channel: {libxgboost 90 cuda129_0: {code: turing_to_blackwell}}
  request: libxgboost
  action: warn
  works: false
  patched: false

- name: a conda CPU build that nobody asked for
  machine: ["8.6", "12.9"]
  channel: {libtorch 90 cuda129_0: {code: maxwell_to_hopper}, libtorch 91 cpu_0: {}}
  request: libtorch
  action: retry
  works: false
  patched: false

- name: a cuDNN from before its PTX could serve a newer GPU
  machine: ["12.0", "12.9"]
  channel: {libcudnn 8.1 0: {code: maxwell_to_blackwell}, libcudnn 8.2 0: {code: ampere_with_ptx}}
  request: libcudnn
  action: retry
  works: false
  patched: false

- name: a conda CPU build that was asked for
  machine: ["8.6", "12.9"]
  channel: {libtorch 90 cuda129_0: {code: maxwell_to_hopper}, libtorch 91 cpu_0: {}}
  request: libtorch=*=cpu*
  action: accept
  works: true
  patched: false
