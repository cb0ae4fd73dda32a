import gzip

import pandas as pd
import pytest
import torch

import torch_spottarget as st
from torch_spottarget.datasets.queries import read_queries
from torch_spottarget.datasets.writer import write_splits, write_table

PAIRS = [("ann", "bob"), ("bob", "cy"), ("cy", "dee")]
TRIPLES = [("ann", "likes", "bob"), ("bob", "likes", "cy"), ("cy", "knows", "ann")]


@pytest.fixture
def read(tmp_path):
    def read(text, name="links.csv", **options):
        content = text if isinstance(text, bytes) else text.encode()
        (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        return st.read_graph(tmp_path / name, **options)

    return read


def rows(graph, *splits):
    return list(zip(*graph.columns(graph.links(*splits)).values(), strict=True))


@pytest.mark.parametrize(
    "expected, header", [(PAIRS, "source,target"), (TRIPLES, "head,relation,tail")]
)
@pytest.mark.parametrize(
    "change",
    {
        "clean": lambda text: text,
        "no header": lambda text: text.split("\n", 1)[1],
        "tabs": lambda text: text.replace(",", "\t"),
        "semicolons": lambda text: text.replace(",", ";"),
        "spaces": lambda text: text.replace(",", " "),
        "aligned": lambda text: text.replace(",", "    ").replace("\n", " \n"),
        "spaces, no header, comments": lambda t: (
            "# a b c d\n% x\n" + t.split("\n", 1)[1].replace(",", " ").strip()
        ),
        "space after comma": lambda text: text.replace(",", ", "),
        "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        "old mac": lambda text: text.replace("\n", "\r"),
        "empty rows": lambda text: "\n" + text.replace("\n", "\n\n,\n"),
        "empty columns": lambda text: text.replace("\n", ",,\n"),
        "title": lambda text: "Export of 3 May\n\n" + text,
        "capitals": lambda text: text.split("\n")[0].upper() + "\n" + text.split("\n", 1)[1],
        "quoted": lambda text: "\n".join(
            '"' + row.replace(",", '","') + '"' for row in text.split()
        ),
        "comment inside": lambda text: text.replace("\nbob", "\n# checked, twice\nbob"),
    }.items(),
    ids=lambda item: item[0],
)
def test_variations_give_the_clean_result(read, expected, header, change):
    text = "".join(f"{line}\n" for line in [header, *map(",".join, expected)])
    assert rows(read(change[1](text))) == rows(read(change[1](text), "links.txt.gz")) == expected


def test_names_stay_as_typed(read):
    names = ["007", "7", "NA", "null", "1e3", "São Paulo", "a;b", "1000000000000", "#tag"]
    graph = read("from;to\n" + "".join(f'"{name}";x\n' for name in names))
    assert graph.nodes == [*names, "x"]


def test_bipartite_sides_have_their_own_names(read):
    graph = read("gene,disease\n12,12\n12,5\n", bipartite=True)
    assert (graph.nodes, graph.links().edge_index.tolist()) == (["12", "12", "5"], [[0, 0], [1, 2]])


def test_columns_by_name_or_number(read):
    text = "weight,A,B\n1,ann,bob\n2,bob,cy\n3,cy,dee\n"
    assert rows(read(text, source_column="a", target_column=3)) == PAIRS
    assert (
        "did not use the columns ['weight']"
        in read(text, source_column="A", target_column="B").notes[0]
    )


@pytest.mark.parametrize(
    "values, options",
    [
        (["3", "1", "2"], {}),
        (["0.3", "1e-1", "0.2"], {}),
        (["2024-03-01", "2023-12-31 23:59:59", "2024-01-01T08:00"], {}),
        (["2024-01-01T03:00Z", "2024-01-01T03:00+02:00", "2024-01-01T02:00Z"], {}),
        (["01/03/2024", "31/12/2023", "02/01/2024"], {"time_format": "%d/%m/%Y"}),
    ],
)
def test_times(read, values, options):
    text = "source,target,time\n" + "".join(
        f"{a},{b},{t}\n" for (a, b), t in zip(PAIRS, values, strict=True)
    )
    assert read(text, **options).links().time.argsort().tolist() == [1, 2, 0]


@pytest.mark.parametrize(
    "text, options, message",
    [
        ("a,b,0.5\nb,c,2\nc,a,1\n", {}, "source_column=1"),
        ("1,2,5\n2,3,1\n3,1,5\n", {}, "source_column=1"),
        (
            "ann,tea,good\nbob,jam,good\ncy,pie,bad\n" * 3
            + "".join(f"u{i},i{i},bad\n" for i in range(9)),
            {},
            "source_column=1",
        ),
        ("source,target\na,b\nc,d,e\nf,g\n", {}, "line 3"),
        ("source,target\na,b\nc,\n", {}, "line 3"),
        ('source,target\na,"b\nc,d\ne,f"\n', {}, "quote"),
        ("source,target,time\na,b,2024-01-01\nb,c,01/02/2024\n", {}, "line 3.*time_format"),
        ("a,b;c\nd,e;f\n", {}, "separator"),
        ("left,right\n1,2\n2,3\n3,4\n4,5\n", {}, "may be a header"),
        ("source,target\na,b\n", {"source_column": "sauce"}, "source_column"),
        ("source,target\n", {}, "empty"),
        ("", {}, "empty"),
        ("source,target\nS\xe3o,b\n".encode("latin-1"), {}, "UTF-8"),
        ("source,target\na,b\n".encode("utf-16"), {}, "UTF-8"),
        (
            "head,relation,tail\n" + "".join(f"a,r{i},b\n" for i in range(5000)),
            {},
            "limit is 4,096",
        ),
    ],
    ids=lambda value: str(value)[:24],
)
def test_broken_and_ambiguous_files_get_a_message(read, text, options, message):
    with pytest.raises(ValueError, match=message):
        read(text, **options)


@pytest.mark.parametrize("level", ["", "raw"])
def test_a_folder_of_splits(tmp_path, level):
    (tmp_path / level).mkdir(exist_ok=True)
    lines = ["\t".join(row) + "\n" for row in (*TRIPLES, ("dee", "likes", "ann"))]
    for name, line in zip(
        ("facts.txt", "train.txt", "valid.txt.gz", "test.txt"), lines, strict=True
    ):
        (tmp_path / level / name).write_bytes(
            gzip.compress(line.encode()) if "gz" in name else line.encode()
        )
    (tmp_path / level / "entities.txt").write_text("ann\n")
    graph = st.read_graph(tmp_path)
    assert (rows(graph, "train"), rows(graph, "val"), len(graph.splits["test"])) == (
        TRIPLES[:2],
        TRIPLES[2:],
        1,
    )


def test_features_are_joined_by_name(read, tmp_path):
    (tmp_path / "x.csv").write_text("name,age,height\ncy,3,0.5\nann,1,1.5\nzed,9,9\n")
    graph = read("from,to\nann,bob\nbob,cy\n", features=tmp_path / "x.csv")
    assert graph.x.tolist() == [[1, 1.5], [0, 0], [3, 0.5]] and len(graph.notes) == 2
    (tmp_path / "x.csv").write_text("name,age\ncy,3\nann,old\n")
    with pytest.raises(ValueError, match="line 3"):
        read("from,to\nann,cy\n", features=tmp_path / "x.csv")


def test_parquet_and_frames(tmp_path):
    frame = pd.DataFrame(PAIRS, columns=["Source", "Target"], index=[5, 3, 1])
    frame["date"] = pd.to_datetime(["2024-03-01", "2023-01-01", "2024-01-01"])
    frame.to_parquet(tmp_path / "links.parquet")
    for graph in (st.read_graph(frame), st.read_graph(tmp_path / "links.parquet")):
        assert rows(graph) == PAIRS and graph.links().time.argsort().tolist() == [1, 2, 0]


def test_written_names_stay_text(read, tmp_path):
    write_table({"source": ["=1+1", "-3", "@x"], "score": [-1.5, 0, 1]}, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().split() == [
        "source,score",
        "'=1+1,-1.5",
        "-3,0",
        "'@x,1",
    ]
    for i, name in enumerate(["=1+1", '"a ""b"", c"', "São"]):
        graph = read(f"source,target\n{name},x\n")
        write_splits(graph, tmp_path / str(i))
        assert rows(st.read_graph(tmp_path / str(i))) == rows(graph)


@pytest.mark.parametrize(
    "text, roles, expected",
    [
        (
            "customer 7\nObesity, Morbid\n",
            "st",
            [{"source": "customer 7"}, {"source": "Obesity, Morbid"}],
        ),
        ("Target\nbob\n", "st", [{"target": "bob"}]),
        ("ann,bob\n?,cy\n", "st", [{"source": "ann", "target": "bob"}, {"target": "cy"}]),
        ("ann likes\n", "srt", [{"source": "ann", "relation": "likes"}]),
        ("tail;relation\r\nann;likes\r\n;\r\n", "srt", [{"target": "ann", "relation": "likes"}]),
    ],
)
def test_queries(tmp_path, text, roles, expected):
    (tmp_path / "q.csv").write_bytes(text.encode())
    names = tuple({"s": "source", "r": "relation", "t": "target"}[letter] for letter in roles)
    assert read_queries(tmp_path / "q.csv", names) == expected


@pytest.mark.parametrize(
    "name, nodes, sizes",
    [
        ("WN18RR", 40_943, [86_835, 3_034, 3_134]),
        ("fb15k-237", 14_541, [272_115, 17_535, 20_466]),
        ("NELL-995", 74_536, [149_678, 543, 2_818]),
        ("Cora", 2_708, [2 * 5_278]),
        ("./family", 3_007, [23_483, 2_038, 2_835]),
        ("./USAir", 332, [2 * 2_126]),
        ("./PubMed-graph", 19_717, [44_324]),
    ],
)
def test_real_graphs(real, name, nodes, sizes):
    graph = st.read_graph(real / name if "/" in name else name)
    assert (graph.num_nodes, list(map(len, graph.splits.values()))) == (nodes, sizes)


def test_ratings_are_not_read_as_relations(real):
    with pytest.raises(ValueError, match="4 columns"):
        st.read_graph(real / "BitcoinOTC")
    graph = st.read_graph(real / "BitcoinOTC", source_column=1, target_column=2, time_column=4)
    assert graph.num_nodes == 5_881 and graph.links().time.dtype == torch.float64


@pytest.mark.parametrize(
    "text",
    [
        "Ann Lee,1.5,2\nBo Wu,3,4.25\n",
        "Staff report,,\n,,\nname,age,score\nAnn Lee,1.5,2\nBo Wu,3,4.25\n",
        "name;age;score\nAnn Lee;1,5;2\nBo Wu;3;4,25\n",
    ],
)
def test_features_as_spreadsheets_save_them(read, tmp_path, text):
    (tmp_path / "features.csv").write_text(text)
    graph = read("source,target\nAnn Lee,Bo Wu\n", features=tmp_path / "features.csv")
    assert graph.x.tolist() == [[1.5, 2], [3, 4.25]]


def test_times_as_european_spreadsheets_save_them(read):
    assert read("from;to;time\na;b;1,5\nb;c;2\n").links().time.tolist() == [1.5, 2]
    dotted, plain = (read(f"from;to;date\na;b;{day}\n") for day in ("01.02.2024", "2024-02-01"))
    assert torch.equal(dotted.links().time, plain.links().time)
    with pytest.raises(ValueError, match="line 3"):
        read("from;to;time\na;b;1,5\nb;c;soon\n")


def test_a_header_that_lacks_an_end_is_no_link(read):
    with pytest.raises(ValueError, match="source_column"):
        read("target,date\nbob,2024-01-01\n")


def test_queries_with_a_column_of_notes(tmp_path):
    (tmp_path / "queries.csv").write_text("source,relation,notes\nann,likes,urgent\n")
    found = read_queries(tmp_path / "queries.csv", ("source", "relation", "target"))
    assert found == [{"source": "ann", "relation": "likes"}]
