"""Models that come with a processor, and so take text, pictures or sound.

`opening` builds a `Processed` target from three parts: a processor, which turns the user's input
into arrays; the runtime's own target; and a finish, which turns its arrays into the task's outputs.
"""
