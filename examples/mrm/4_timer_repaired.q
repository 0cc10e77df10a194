// A maneuver always has a behaviour.
A[] OPERATING imply (COMFORTABLE_STOP or SUDDEN_STOP)

// How long an autonomous vehicle can drive on with no report.
sup{autonomous and (Handler.Normal or Handler.Asking)}: silence

A[] not deadlock
