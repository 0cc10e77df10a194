// A latent fault can be met with a comfortable stop.
E<> Handler.Succeeded and COMFORTABLE_STOP

// Level 2 always means a sudden stop, even during a comfortable one.
A[] hazard == 2 imply SUDDEN_STOP and not COMFORTABLE_STOP

// There is a behaviour exactly while there is a maneuver.
A[] Handler.Normal == not (COMFORTABLE_STOP or SUDDEN_STOP)
