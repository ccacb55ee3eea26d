"""Model APIs behind one streaming interface.

`catalog` finds a model by name, and `client` sends it requests. A request is encoded (`request_encoder`), sent
(`transport`, `streaming`) and its reply parsed (`stream_parser`). What differs between the APIs is in `formats`.
"""
