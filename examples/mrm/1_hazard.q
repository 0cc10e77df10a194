// The maneuver can succeed.
E<> Handler.Succeeded

// A hazard is never ignored, and always ends in a stop.
A[] hazard == 1 imply not Handler.Normal
hazard == 1 --> Handler.Succeeded
