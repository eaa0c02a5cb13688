"""Record the library's source and package versions, so that a change reruns the round."""

from tandem import run_stage

run_stage("fingerprint")
