"""Have a model write C, and check each draft by compiling and running it. It needs `cc`."""

import os

from reflexion_graph import Budget, Command, create_reflexion

TASK = "Write the C function `int digit_sum(int n)`, which ignores the sign. Do not write main."
MAIN = """\
#include <stdio.h>
#include "digits.c"

static void check(int n, int want) {
    int got = digit_sum(n);
    printf("%s - digit_sum(%d)\\n", got == want ? "ok" : "not ok", n);
    if (got != want) printf("# got %d, expected %d\\n", got, want);
}

int main(void) {
    puts("1..3");
    check(0, 0);
    check(905, 14);
    check(-12, 3);
}
"""


def main(model=None):
    model = model or os.environ.get("REFLEXION_MODEL", "local")
    check = Command("cc main.c && ./a.out", write="digits.c", files={"main.c": MAIN}, timeout=30)
    graph = create_reflexion(model, check, budget=Budget(attempts=3))
    result = graph.invoke({"task": TASK})["result"]

    for attempt in result["attempts"]:
        print(f"Attempt {attempt['id']}: {attempt['verdict']['feedback']}\n")
    print(result["output"])
    return result


if __name__ == "__main__":
    main()
