"""Extensions that ship with Lull. They import only public `lull` names and are loaded by name."""
