<?xml version='1.0' encoding='utf-8'?>
<testsuites>
  <testsuite name="study" tests="48" failures="0" errors="0">
    <testcase classname="log, leave-one-out(negatives=9)" name="BPR, user, hit@5 (all), seed 0" />
    <testcase classname="log, leave-one-out(negatives=9)" name="BPR, user, hit@5 (all), seed 1" />
    <testcase classname="log, leave-one-out(negatives=9)" name="BPR, user, hit@5 (all), seed 2" />
    <testcase classname="log, leave-one-out(negatives=9)" name="BPR, user, ndcg@5 (all), seed 0" />
    <testcase classname="log, leave-one-out(negatives=9)" name="BPR, user, ndcg@5 (all), seed 1" />
    <testcase classname="log, leave-one-out(negatives=9)" name="BPR, user, ndcg@5 (all), seed 2" />
    <testcase classname="log, leave-one-out(negatives=9)" name="BPR (narrow), user, hit@5 (all), seed 0" />
    <testcase classname="log, leave-one-out(negatives=9)" name="BPR (narrow), user, hit@5 (all), seed 1" />
    <testcase classname="log, leave-one-out(negatives=9)" name="BPR (narrow), user, hit@5 (all), seed 2" />
    <testcase classname="log, leave-one-out(negatives=9)" name="BPR (narrow), user, ndcg@5 (all), seed 0" />
    <testcase classname="log, leave-one-out(negatives=9)" name="BPR (narrow), user, ndcg@5 (all), seed 1" />
    <testcase classname="log, leave-one-out(negatives=9)" name="BPR (narrow), user, ndcg@5 (all), seed 2" />
    <testcase classname="log, leave-one-out(negatives=9)" name="Popularity, user, hit@5 (all), seed 0" />
    <testcase classname="log, leave-one-out(negatives=9)" name="Popularity, user, hit@5 (all), seed 1" />
    <testcase classname="log, leave-one-out(negatives=9)" name="Popularity, user, hit@5 (all), seed 2" />
    <testcase classname="log, leave-one-out(negatives=9)" name="Popularity, user, ndcg@5 (all), seed 0" />
    <testcase classname="log, leave-one-out(negatives=9)" name="Popularity, user, ndcg@5 (all), seed 1" />
    <testcase classname="log, leave-one-out(negatives=9)" name="Popularity, user, ndcg@5 (all), seed 2" />
    <testcase classname="log, leave-one-out(negatives=9)" name="RP3beta, user, hit@5 (all), seed 0" />
    <testcase classname="log, leave-one-out(negatives=9)" name="RP3beta, user, hit@5 (all), seed 1" />
    <testcase classname="log, leave-one-out(negatives=9)" name="RP3beta, user, hit@5 (all), seed 2" />
    <testcase classname="log, leave-one-out(negatives=9)" name="RP3beta, user, ndcg@5 (all), seed 0" />
    <testcase classname="log, leave-one-out(negatives=9)" name="RP3beta, user, ndcg@5 (all), seed 1" />
    <testcase classname="log, leave-one-out(negatives=9)" name="RP3beta, user, ndcg@5 (all), seed 2" />
    <testcase classname="log, leave-one-out(negatives=9)" name="BPR, user, hit@5 (sampled), seed 0" />
    <testcase classname="log, leave-one-out(negatives=9)" name="BPR, user, hit@5 (sampled), seed 1" />
    <testcase classname="log, leave-one-out(negatives=9)" name="BPR, user, hit@5 (sampled), seed 2" />
    <testcase classname="log, leave-one-out(negatives=9)" name="BPR, user, ndcg@5 (sampled), seed 0" />
    <testcase classname="log, leave-one-out(negatives=9)" name="BPR, user, ndcg@5 (sampled), seed 1" />
    <testcase classname="log, leave-one-out(negatives=9)" name="BPR, user, ndcg@5 (sampled), seed 2" />
    <testcase classname="log, leave-one-out(negatives=9)" name="BPR (narrow), user, hit@5 (sampled), seed 0" />
    <testcase classname="log, leave-one-out(negatives=9)" name="BPR (narrow), user, hit@5 (sampled), seed 1" />
    <testcase classname="log, leave-one-out(negatives=9)" name="BPR (narrow), user, hit@5 (sampled), seed 2" />
    <testcase classname="log, leave-one-out(negatives=9)" name="BPR (narrow), user, ndcg@5 (sampled), seed 0" />
    <testcase classname="log, leave-one-out(negatives=9)" name="BPR (narrow), user, ndcg@5 (sampled), seed 1" />
    <testcase classname="log, leave-one-out(negatives=9)" name="BPR (narrow), user, ndcg@5 (sampled), seed 2" />
    <testcase classname="log, leave-one-out(negatives=9)" name="Popularity, user, hit@5 (sampled), seed 0" />
    <testcase classname="log, leave-one-out(negatives=9)" name="Popularity, user, hit@5 (sampled), seed 1" />
    <testcase classname="log, leave-one-out(negatives=9)" name="Popularity, user, hit@5 (sampled), seed 2" />
    <testcase classname="log, leave-one-out(negatives=9)" name="Popularity, user, ndcg@5 (sampled), seed 0" />
    <testcase classname="log, leave-one-out(negatives=9)" name="Popularity, user, ndcg@5 (sampled), seed 1" />
    <testcase classname="log, leave-one-out(negatives=9)" name="Popularity, user, ndcg@5 (sampled), seed 2" />
    <testcase classname="log, leave-one-out(negatives=9)" name="RP3beta, user, hit@5 (sampled), seed 0" />
    <testcase classname="log, leave-one-out(negatives=9)" name="RP3beta, user, hit@5 (sampled), seed 1" />
    <testcase classname="log, leave-one-out(negatives=9)" name="RP3beta, user, hit@5 (sampled), seed 2" />
    <testcase classname="log, leave-one-out(negatives=9)" name="RP3beta, user, ndcg@5 (sampled), seed 0" />
    <testcase classname="log, leave-one-out(negatives=9)" name="RP3beta, user, ndcg@5 (sampled), seed 1" />
    <testcase classname="log, leave-one-out(negatives=9)" name="RP3beta, user, ndcg@5 (sampled), seed 2" />
  </testsuite>
</testsuites>