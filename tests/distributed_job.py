"""One process of test_distribute.py: MODE FOLDER MODELS [EPOCH_TO_DIE_AT]."""

import json
import os
import signal
import sys

import tensorflow as tf

mode, folder, names, *fatal = sys.argv[1:]
if mode == "mirrored":
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(
        cpu, [tf.config.LogicalDeviceConfiguration()] * 2
    )
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
else:
    strategy = tf.distribute.MultiWorkerMirroredStrategy()


def work(name):
    import keras

    import tfrecs
    from tests.conftest import build, shop

    epochs = []

    def begin(epoch, logs):
        epochs.append(epoch)
        if str(epoch) in fatal:
            os.kill(os.getpid(), signal.SIGKILL)

    train, test = shop()
    with strategy.scope():
        model = build(name)
    watcher = keras.callbacks.LambdaCallback(on_epoch_begin=begin)
    model.fit(
        train, verbose=0, callbacks=[watcher], checkpoint=f"{folder}/checkpoint-{name}"
    )
    if name == names.split(",")[-1]:
        tfrecs.export(model, f"{folder}/export")
    return {"ndcg": tfrecs.evaluate(model, test)["ndcg@10"], "first_epoch": epochs[0]}


print(json.dumps({name: work(name) for name in names.split(",")}))
