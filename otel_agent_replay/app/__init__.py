"""Only `ci_job`, which users' copies of `ci/gitlab.yml` start by this name."""
