"""An interactive Python session in the sandbox."""

from reflexion_graph._util.text import paragraphs
from reflexion_graph.errors import InputError
from reflexion_graph.prompts import render
from reflexion_graph.sandboxes.interpreter import Interpreter
from reflexion_graph.sandboxes.local import LocalSandbox, default_sandbox

_CAUSES = {
    "timeout": "ran out of time",
    "output_limit": "printed too much",
    "file_limit": "wrote too much to files",
    "exit": "exited with code {code}",
}


class PythonSession:
    """An environment whose actions are Python code. Variables and files last between steps.

    Args:
        sandbox: Its confinement, files and limits apply. The limits on time and output are for
            each step.
    """

    multiline = True

    def __init__(self, sandbox: LocalSandbox | None = None) -> None:
        if not (sandbox is None or isinstance(sandbox, LocalSandbox)):
            raise InputError(
                f"PythonSession needs a LocalSandbox, not {type(sandbox).__name__}: other "
                "sandboxes keep nothing from one program to the next."
            )
        self._sandbox = sandbox or default_sandbox()
        self._interpreter: Interpreter | None = None

    @property
    def instructions(self) -> str:
        return render("python_session")

    def reset(self) -> None:
        self.close()
        self._interpreter = Interpreter(self._sandbox)

    def step(self, action: str) -> str:
        self._interpreter = self._interpreter or Interpreter(self._sandbox)
        try:
            answer = self._interpreter.run(action)
        except BaseException:
            self.close()
            raise
        if isinstance(answer, str):
            return answer.rstrip()
        self.close()
        cause = _CAUSES.get(answer["end"], "crashed").format(code=answer["code"])
        return paragraphs(answer["stdout"], render("python_session_lost", cause=cause))

    def close(self) -> None:
        interpreter, self._interpreter = self._interpreter, None
        if interpreter:
            interpreter.close()
