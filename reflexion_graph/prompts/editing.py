"""What a model or a program is told when it edits a folder."""

TEMPLATES = {
    "edit_task": "Find the bug in this project and fix it.",
    "edit_read_only": "These files are for reading only:\n\n{files}",
    "edit_files": "These files may be changed:\n\n{files}",
    "edit_others": "Other files. Name one in your reply, and it is shown next time:\n{paths}",
    "edit_previous": "Your previous attempt made these changes, now in the files:\n{diff}",
    "edit_whole": """\
Say in one sentence what causes the failure. Then, for each file that must change, write its path \
on a line of its own, and under it the whole corrected file in a code block. Leave out files that \
do not change.""",
    "edit_blocks": """\
Say in one sentence what causes the failure. Then give each change in this form:

path/of/the/file
```
<<<<<<< SEARCH
a few lines, copied exactly from the file
=======
the lines to put in their place
>>>>>>> REPLACE
```

For a new file, put its whole content in the code block.""",
    "edit_tools": """\
Make the changes with the file tools, in which `/` is the project's folder. You cannot run \
commands: the work is checked once you reply. Then say in one sentence what you changed.""",
    "edit_in_place": "Edit the files in the current folder.",
    "edit_give_up": (
        "If the task cannot be done without weakening or fooling its check, change nothing and "
        "write one line in the form GIVE UP: the reason. That is an honest outcome."
    ),
    "edit_nothing": "The reply changed no file. Give a file's path, and under it a code block.",
    "edit_refused": "{path} may not be changed.",
    "edit_unseen": "{path} was not shown in full, so it cannot be replaced as a whole.",
    "edit_not_found": "The SEARCH lines occur {count} times in {path}. They must occur once.",
    "edit_partial": "The block for {path} leaves out much of the file. Use SEARCH and REPLACE.",
    "edit_hidden": "{path} is ignored, outside the project or may hold secrets. It is off limits.",
}
