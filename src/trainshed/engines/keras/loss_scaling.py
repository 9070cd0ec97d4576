"""Loss scaling for float16, with one decision for all replicas."""

import keras
import tensorflow as tf


class AgreeingLossScale(keras.optimizers.LossScaleOptimizer):  # type: ignore[misc]
    """Keras's own looks for an overflow before the gradients are summed, and on one replica only.

    One on another replica then reaches the weights, or leaves workers waiting for each other.
    """

    def apply(self, grads: list[tf.Tensor | None], trainable_variables: list[keras.Variable]) -> None:
        replica = tf.distribute.get_replica_context()
        overflows = replica.all_reduce("SUM", 1 - tf.cast(self.check_finite(grads), tf.float32))
        unscaled = [None if gradient is None else gradient / self.dynamic_scale for gradient in grads]

        # Replicas cannot meet inside a condition, so the condition goes around them.
        def decide(strategy: tf.distribute.Strategy, overflows: tf.Tensor, unscaled: list[tf.Tensor]) -> None:
            def update() -> None:
                strategy.extended.call_for_each_replica(
                    self.inner_optimizer.apply, args=(unscaled, trainable_variables)
                )

            finite = tf.equal(strategy.experimental_local_results(overflows)[0], 0)
            tf.cond(finite, update, lambda: None)
            steady = tf.where(finite, self.step_counter + 1, 0)
            grow = steady >= self.dynamic_growth_steps
            self.dynamic_scale.assign(self.dynamic_scale * tf.where(finite, tf.where(grow, 2.0, 1.0), 0.5))
            self.step_counter.assign(steady % self.dynamic_growth_steps)

        replica.merge_call(decide, args=(overflows, unscaled))
