// The maneuver runs only in autonomous mode.
A[] Handler.Operating imply Driver.Autonomous

// Level 1 starts it after 10 s with no answer, and no sooner.
A[] Handler.Operating and COMFORTABLE_STOP imply Handler.asking - Handler.braking == TAKEOVER
sup{Handler.Asking}: Handler.asking

// Level 2 never waits for the driver.
A[] hazard == 2 and Driver.Autonomous imply SUDDEN_STOP

A[] not deadlock
