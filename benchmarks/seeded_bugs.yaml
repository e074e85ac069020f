# Ten small projects with one bug each, for seeded_bugs.py. A model wrote them all.
# `repair` is a known fix, which shows that the tests can pass: the file, the old text and the new.
- name: off-by-one
  repair: [pages.py, "count // size", "-(-count // size)"]
  files:
    pages.py: |
      def page_count(count, size):
          return count // size
    footer.py: |
      from pages import page_count

      def footer(page, count):
          return f"{page} of {page_count(count, 10)}"
    test_footer.py: |
      from footer import footer

      def test_full_pages():
          assert footer(1, 20) == "1 of 2"

      def test_last_page_is_short():
          assert footer(1, 21) == "1 of 3"
- name: shared-default
  repair: [tags.py, "    tags.append(tag)", "    tags = [*tags, tag]"]
  files:
    tags.py: |
      def add_tag(tag, tags=[]):
          tags.append(tag)
          return tags
    post.py: |
      from tags import add_tag

      def new_post(title):
          return {"title": title, "tags": add_tag("new")}
    test_post.py: |
      from post import new_post

      def test_title():
          assert new_post("a")["title"] == "a"

      def test_tags():
          new_post("a")
          assert new_post("b")["tags"] == ["new"]
- name: wrong-import
  repair: [report.py, "to_f", "to_fahrenheit"]
  files:
    units.py: |
      def to_fahrenheit(celsius):
          return celsius * 9 / 5 + 32
    report.py: |
      from units import to_f

      def line(celsius):
          return f"{to_f(celsius):.0f} F"
    test_report.py: |
      from report import line

      def test_boiling():
          assert line(100) == "212 F"
- name: swapped-arguments
  repair: [volume.py, "100, 0", "0, 100"]
  files:
    bounds.py: |
      def clamp(value, low, high):
          return max(low, min(value, high))
    volume.py: |
      from bounds import clamp

      def turn(level, step):
          return clamp(level + step, 100, 0)
    test_volume.py: |
      from volume import turn

      def test_top():
          assert turn(95, 10) == 100

      def test_middle():
          assert turn(50, 10) == 60
- name: missing-key
  repair: [counts.py, "counts[word] += 1", "counts[word] = counts.get(word, 0) + 1"]
  files:
    words.py: |
      def split(text):
          return text.lower().split()
    counts.py: |
      from words import split

      def count(text):
          counts = {}
          for word in split(text):
              counts[word] += 1
          return counts
    test_counts.py: |
      from counts import count

      def test_empty():
          assert count("") == {}

      def test_repeats():
          assert count("a A b") == {"a": 2, "b": 1}
- name: sort-order
  repair: [ranking.py, "key=scores.get", "key=scores.get, reverse=True"]
  files:
    ranking.py: |
      def ranked(scores):
          """Names, best first."""
          return sorted(scores, key=scores.get)
    game.py: |
      from ranking import ranked

      def winner(scores):
          return ranked(scores)[0]
    test_game.py: |
      from game import winner

      def test_alone():
          assert winner({"ann": 1}) == "ann"

      def test_highest_wins():
          assert winner({"ann": 1, "bob": 5}) == "bob"
- name: boundary
  repair: [account.py, "amount >= self", "amount > self"]
  files:
    account.py: |
      class Account:
          def __init__(self, balance):
              self.balance = balance

          def withdraw(self, amount):
              if amount >= self.balance:
                  raise ValueError("not enough money")
              self.balance -= amount
    bank.py: |
      def transfer(source, target, amount):
          source.withdraw(amount)
          target.balance += amount
    test_bank.py: |
      import pytest
      from account import Account
      from bank import transfer

      def test_all_of_it():
          a, b = Account(5), Account(0)
          transfer(a, b, 5)
          assert (a.balance, b.balance) == (0, 5)

      def test_too_much():
          with pytest.raises(ValueError):
              transfer(Account(5), Account(0), 6)
- name: text-for-number
  repair: [settings.py, "return value", "return int(value)"]
  files:
    settings.py: |
      def port(line):
          _, value = line.split("=")
          return value
    server.py: |
      from settings import port

      def ports(line, count):
          return [port(line) + n for n in range(count)]
    test_server.py: |
      from server import ports

      def test_none():
          assert ports("port=80", 0) == []

      def test_two():
          assert ports("port=80", 2) == [80, 81]
- name: js-numeric-sort
  run: node --test
  repair: [sorted.js, "sort()", "sort((a, b) => a - b)"]
  files:
    sorted.js: |
      exports.sorted = (numbers) => [...numbers].sort();
    median.js: |
      const { sorted } = require("./sorted");

      exports.median = (numbers) => sorted(numbers)[numbers.length >> 1];
    median.test.js: |
      const test = require("node:test");
      const assert = require("node:assert");
      const { median } = require("./median");

      test("digits", () => assert.equal(median([3, 1, 2]), 2));
      test("larger numbers", () => assert.equal(median([10, 9, 100]), 10));
- name: js-first-match-only
  run: node --test
  repair: [slug.js, "replace(", "replaceAll("]
  files:
    slug.js: |
      exports.slug = (title) => title.toLowerCase().replace(" ", "-");
    link.js: |
      const { slug } = require("./slug");

      exports.link = (title) => `/posts/${slug(title)}`;
    link.test.js: |
      const test = require("node:test");
      const assert = require("node:assert");
      const { link } = require("./link");

      test("two words", () => assert.equal(link("A b"), "/posts/a-b"));
      test("three words", () => assert.equal(link("A b c"), "/posts/a-b-c"));
