"""Files for the tests to write, and what the sections make of them."""

from warmprompt.sections import instruction_files, skill_listings


def rule(paths, text="RULE"):
    return f"---\npaths: {paths}\n---\n{text}\n"


def skill(description, more=""):
    return f"---\ndescription: {description}\n{more}---\nThe body is not listed.\n"


class Reported:
    def __init__(self, section, touched):
        report = section.report(touched)
        self.files = {file.path: file for file in report.files}
        self.problems = report.problems

    def only_problem(self):
        (problem,) = self.problems
        return problem


class Load(Reported):
    def __init__(self, root, *touched, **options):
        rules, path_rules = instruction_files(root, **options)
        super().__init__(path_rules, touched)
        self.launch = rules.content(touched) or {}
        self.later = path_rules.content(touched) or {}
        self.text = "\n".join([*self.launch.values(), *self.later.values()])


class Skills(Reported):
    def __init__(self, root, *touched, **options):
        skills, path_skills = skill_listings(root, **options)
        super().__init__(path_skills, touched)
        self.launch = skills.content(touched) or ""
        self.later = path_skills.content(touched) or {}
        rows = "\n".join([self.launch, *self.later.values()]).split("\n")
        self.descriptions = [row.partition("): ")[2] for row in rows if row.startswith("- ")]
