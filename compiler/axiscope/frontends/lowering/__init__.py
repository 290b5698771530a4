"""What the front ends share: layers that are compositions of `ops`, one file for each subject.

Each function takes an `Emit`, nodes and plain attributes, and knows of no file format. A refusal is a clause, such as
"the axis is empty", which the front end puts after the name of the call that it was reading.
"""
